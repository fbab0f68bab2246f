"""How many senders may wait for sync funnels at once. Each takes one of the web server's few threads."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

IN_ALL, FOR_ONE_FUNNEL = 12, 8
# A post waits this long for a seat. If all who have one have had it for longer, it does not wait at all.
PATIENCE_SECONDS = 0.5

_changed = threading.Condition()
# Each one's funnel, and when it was taken.
_taken: list[tuple[int, float]] = []


@contextmanager
def seat(funnel_id: int) -> Iterator[bool]:
    """Gives whether there was one. Without it, the post is to be stored and left to the workers."""
    with _changed:
        taken = (funnel_id, time.monotonic()) if _wait_for_one(funnel_id) else None
        if taken:
            _taken.append(taken)
    try:
        yield taken is not None
    finally:
        if taken:
            with _changed:
                _taken.remove(taken)
                _changed.notify_all()


def _wait_for_one(funnel_id: int) -> bool:
    arrived = time.monotonic()
    while True:
        own = [since for holder, since in _taken if holder == funnel_id]
        if len(own) < FOR_ONE_FUNNEL and len(_taken) < IN_ALL:
            return True
        in_the_way = own if len(own) >= FOR_ONE_FUNNEL else [since for _holder, since in _taken]
        left = min(max(in_the_way), arrived) + PATIENCE_SECONDS - time.monotonic()
        if left <= 0:
            return False
        _changed.wait(left)
