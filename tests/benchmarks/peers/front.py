"""What the peers share: the steps' work, and waitress with as many threads as `serve` gives it."""

import json

import waitress

STORE = "INSERT INTO result VALUES (%s, %s) ON CONFLICT (id) DO UPDATE SET data = excluded.data"


def lowered(record):
    return {**record, "email": record["email"].strip().lower()}


def serve(accept, port):
    """A post is a record or a list of them. `accept` must have stored a record by the time it returns."""

    def application(environ, start_response):
        posted = json.load(environ["wsgi.input"])
        records = posted if isinstance(posted, list) else [posted]
        for record in records:
            accept(record)
        body = json.dumps({"stored": len(records)}).encode()
        start_response("200 OK", [("Content-Type", "application/json"), ("Content-Length", str(len(body)))])
        return [body]

    waitress.serve(application, host="127.0.0.1", port=int(port), threads=16, asyncore_use_poll=True)
