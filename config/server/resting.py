"""Gives memory back once the web server has gone quiet. Unlike a worker, its process cannot be replaced."""

import ctypes
import gc
import threading
import time
from typing import Any

from django import db
from django.core.signals import request_started

QUIET_SECONDS = 45
LOOK_SECONDS = 5
# Monitors never stop asking.
MONITORING = ("/health", "/metrics")
# From glibc's malloc.h.
M_ARENA_MAX = -8


class _Closing:
    """A task for one of waitress's threads. A SQLite connection keeps up to 16 MB of the file."""

    def __init__(self) -> None:
        self.done = threading.Event()

    def service(self) -> None:
        db.connections.close_all()
        self.done.set()


class Rest:
    def __init__(self, dispatcher: Any) -> None:
        self.dispatcher = dispatcher
        self.asked_at: float | None = None

    def note_request(self, environ: dict[str, Any], **_: object) -> None:
        if not environ["PATH_INFO"].startswith(MONITORING):
            self.asked_at = time.monotonic()

    def look(self) -> None:
        if self.asked_at is None or time.monotonic() - self.asked_at < QUIET_SECONDS:
            return
        self.asked_at = None
        # One at a time, so that no request waits. Each goes to the thread that has been idle longest.
        for _thread in range(len(self.dispatcher.threads)):
            closing = _Closing()
            self.dispatcher.add_task(closing)
            closing.done.wait(LOOK_SECONDS)
        gc.collect()
        # glibc keeps freed memory until it is asked.
        _call_glibc("malloc_trim", 0)

    def keep_looking(self) -> None:
        while True:
            time.sleep(LOOK_SECONDS)
            self.look()


def _call_glibc(name: str, *arguments: int) -> None:
    """Other C libraries may lack the function."""
    function = getattr(ctypes.CDLL(None), name, None)
    if function:
        function(*arguments)


def use_one_heap() -> None:
    """Call this before threads start. Each would get a heap of its own, of which `malloc_trim` frees only a part."""
    _call_glibc("mallopt", M_ARENA_MAX, 1)


def start(server: Any) -> None:
    rest = Rest(server.task_dispatcher)
    request_started.connect(rest.note_request, weak=False)
    threading.Thread(target=rest.keep_looking, name="rest", daemon=True).start()
