"""A real HTTP server on loopback, for fakes of outside services to build on."""

import json
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from django.utils import timezone


@dataclass
class Call:
    method: str
    target: str
    headers: Message
    body: bytes
    at: datetime

    @property
    def path(self):
        return unquote(urlsplit(self.target).path)

    @property
    def query(self):
        return {name: values[0] for name, values in parse_qs(urlsplit(self.target).query, True).items()}

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Answer:
    """`body` goes as JSON unless it is bytes."""

    status: int = 200
    body: object = b""
    headers: dict = field(default_factory=dict)


# Close the connection without a reply.
DROP = Answer(0)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        body = self.rfile.read(length := int(self.headers.get("Content-Length") or 0))
        if len(body) < length:
            # The client was killed while sending. A real server does not act on half a request.
            self.close_connection = True
            return
        call = Call(self.command, self.path, self.headers, body, timezone.now())
        self.server.fake.calls.append(call)
        answer = self.server.fake.answer(call)
        if answer is DROP:
            self.close_connection = True
            with suppress(OSError):
                self.connection.shutdown(socket.SHUT_RDWR)
            return
        content = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
        self.send_response(answer.status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(content),
            **answer.headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond

    def log_message(self, *args):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        # A client that was killed or timed out is part of many tests.
        with suppress(ConnectionError):
            raise


class FakeServer:
    """Override `answer`, or pass a function. Use it as a context manager."""

    def __init__(self, answer=None):
        self.calls = []
        if answer:
            self.answer = answer
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.fake = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def answer(self, call):
        raise NotImplementedError

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()
