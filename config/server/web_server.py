"""Waitress as `serve` runs it. It stores a whole body before Django sees any, so the size limit is kept here."""

import copy
import gc
import resource
import socket
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from django.core.servers.basehttp import get_internal_wsgi_application
from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser
from waitress.server import BaseWSGIServer, create_server

from config.web import bodies

THREADS = 16
# With more connections than this open, the one that has been silent longest is closed for each new one.
MOST_CONNECTIONS = 1000
SPARE_CONNECTIONS = 50
OTHER_FILES = 200
# Waitress counts the chunks' own headers too. Django then judges the exact size.
CHUNK_HEADERS = 1024 * 1024
LINGER_SECONDS = 10
_lingering = threading.Semaphore(32)


class _Parser(HTTPRequestParser):
    path: str

    def parse_header(self, header_plus: bytes) -> None:
        super().parse_header(header_plus)
        # The admin takes uploaded files, up to waitress's own gigabyte.
        takes_files = self.path.startswith("/admin/") and not self.path.startswith("/admin/login/")
        # Whether this webhook keeps files is for Django to say: a query here would hold up every connection.
        content_type = self.headers.get("CONTENT_TYPE", "")
        disposition = self.headers.get("CONTENT_DISPOSITION", "")
        limit = bodies.limit(content_type, disposition, keep_files=self.path.startswith("/hooks/"))
        if not takes_files and (self.chunked or self.content_length > limit):
            self.adj = copy.copy(self.adj)
            self.adj.max_request_body_size = limit + (CHUNK_HEADERS if self.chunked else 1)
        if self.content_length >= self.adj.max_request_body_size:
            self.expect_continue = False


class _Channel(HTTPChannel):
    parser_class = _Parser
    refused = False

    def __init__(self, server: Any, *arguments: Any, **options: Any) -> None:
        super().__init__(server, *arguments, **options)
        if len(server.active_channels) > server.adj.connection_limit - SPARE_CONNECTIONS:
            _close_longest_silent(server.active_channels.values())

    def service(self) -> None:
        self.refused = bool(self.requests[0].error)
        super().service()

    def handle_close(self) -> None:
        if self.refused and self.socket:
            self.refused = False
            with suppress(OSError):
                threading.Thread(target=_linger, args=[self.socket.dup()], daemon=True).start()
        super().handle_close()


def _close_longest_silent(channels: Iterable[Any]) -> None:
    """Waitress would accept nobody instead, so senders that never finish could shut all others out."""
    idle = [each for each in channels if not (each.requests or each.total_outbufs_len or each.will_close)]
    if idle:
        min(idle, key=lambda each: each.last_activity).will_close = True


def _allowed_connections() -> int:
    """Each may also have a file for its body, and the usual limit on open files is only 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * (MOST_CONNECTIONS + SPARE_CONNECTIONS) + OTHER_FILES
    if soft < wanted:
        soft = min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return (min(soft, wanted) - OTHER_FILES) // 2


def _linger(connection: socket.socket) -> None:
    """Discard what is still coming. Closing on it would reset the connection, and the sender would miss the 413."""
    deadline = time.monotonic() + LINGER_SECONDS
    with connection, suppress(OSError):
        if _lingering.acquire(blocking=False):
            try:
                connection.shutdown(socket.SHUT_WR)
                connection.settimeout(LINGER_SECONDS)
                while time.monotonic() < deadline and connection.recv(256 * 1024):
                    pass
            finally:
                _lingering.release()


def listen(host: str, port: int) -> Any:
    listeners: dict[int, Any] = {}
    server = create_server(
        get_internal_wsgi_application(),
        listeners,
        host=host,
        port=port,
        threads=THREADS,
        connection_limit=_allowed_connections(),
        # `select` cannot watch more than 1,024 files.
        asyncore_use_poll=True,
        ident="",
        # config.web.proxies judges them, in the same way under any server.
        clear_untrusted_proxy_headers=False,
    )
    for each in listeners.values():
        if isinstance(each, BaseWSGIServer):
            each.channel_class = _Channel
    # A full collection of all that has been loaded would hold up a reply for a tenth of a second.
    gc.freeze()
    return server
