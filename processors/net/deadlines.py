"""Deadlines for calls that block. One thread keeps them all, as starting a timer for each call takes a millisecond."""

import math
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache


@contextmanager
def after(seconds: float, cut: Callable[[], None]) -> Iterator[None]:
    """Calls `cut` if the block is still running then. It must be quick, and raise nothing."""
    keeper = _keeper(os.getpid())
    due = time.monotonic() + seconds
    token = object()
    with keeper.changed:
        keeper.pending[token] = due, cut
        if due < keeper.wakes_at:
            keeper.changed.notify()
    try:
        yield
    finally:
        with keeper.changed:
            keeper.pending.pop(token, None)


def shut(opened: socket.socket | None) -> None:
    """Wakes whoever waits on it. A TLS socket's own `shutdown` would take its encryption away from under that read."""
    if opened:
        with suppress(OSError):
            socket.socket.shutdown(opened, socket.SHUT_RDWR)


class _Keeper:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.pending: dict[object, tuple[float, Callable[[], None]]] = {}
        self.wakes_at = math.inf
        threading.Thread(target=self._keep, daemon=True).start()

    def _keep(self) -> None:
        with self.changed:
            while True:
                now = time.monotonic()
                for token, (due, cut) in list(self.pending.items()):
                    if due <= now:
                        del self.pending[token]
                        cut()
                self.wakes_at = min((due for due, _cut in self.pending.values()), default=math.inf)
                self.changed.wait(self.wakes_at - now if self.pending else None)


@cache
def _keeper(_pid: int) -> _Keeper:
    """One a process: a forked worker has none of its parent's threads."""
    return _Keeper()
