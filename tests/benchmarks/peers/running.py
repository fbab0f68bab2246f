"""A peer in a process of its own, posted to and watched from outside as Sluice is."""

import http.client
import json
import socket
import subprocess
import time
from contextlib import contextmanager

import psycopg

from tests.benchmarks.leads import kept, lead
from tests.benchmarks.site import ROOT, new_database
from tests.fakes.smtp import free_port
from tests.processes import wait_for

PROGRAMS = {"DBOS": ["with_dbos"], "DBOS, no queue": ["with_dbos", "direct"], "Procrastinate": ["with_procrastinate"]}


class Peer:
    """Has what `events.event` needs of a Site."""

    def __init__(self, db, port):
        self.db, self.port = db, port

    def line(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=600)

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def load_hook(self, slug):
        return "/"

    def newest_key(self):
        return str(self.db.execute("SELECT max(id) FROM result").fetchone()[0])

    def rows(self):
        return self.db.execute('SELECT count(*) FROM result WHERE data LIKE \'%"email": "lead%\'').fetchone()[0]


@contextmanager
def started(name, python, postgres):
    module, *flags = PROGRAMS[name]
    with new_database(postgres) as url, psycopg.connect(url, autocommit=True) as db:
        db.execute("CREATE TABLE result (id bigint PRIMARY KEY, data text)")
        peer = Peer(db, free_port())
        program = [python, "-m", f"tests.benchmarks.peers.{module}", url, str(peer.port), *flags]
        with subprocess.Popen(program, cwd=ROOT) as process:
            try:
                wait_for(lambda: peer.is_listening() or process.poll() is not None)
                assert process.poll() is None, f"{name} did not start"
                # DBOS takes up to a second to notice a new queue.
                time.sleep(1.5)
                yield peer
            finally:
                process.kill()


def bulk(peer, records):
    """A fiftieth of Sluice's records takes it about as long."""
    count = records // 50
    line, body = peer.line(), json.dumps([lead(number) for number in range(count)])
    began = time.perf_counter()
    line.request("POST", "/", body)
    assert json.load(line.getresponse()) == {"stored": count}
    wait_for(lambda: peer.rows() == kept(count), 600)
    return {"records a second": count / (time.perf_counter() - began)}
