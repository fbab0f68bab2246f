"""A worker's death at a named point, without a process to kill."""

import pkgutil
from contextlib import contextmanager
from unittest import mock


class Killed(BaseException):
    """Nothing catches it, so the run is left as a killed worker would leave it."""


# The function that is about to be called.
POINTS = {
    "before a page is stored": "funnels.admission.admit",
    "after taking a batch": "scheduling.engine.handling.handle",
    "before the call": "processors.http.request",
    "after the call": "reliability.delivery.ledger.Delivery.record",
    "before settling": "scheduling.engine.settling.settle",
    "before following on": "scheduling.engine.following.follow",
    "while writing packets": "funnels.transitions.write",
}


@contextmanager
def crashing(point, *, survive=0, must=True):
    """Dies at `point`, having passed it `survive` times."""
    real, passes = pkgutil.resolve_name(POINTS[point]), iter(range(survive))

    def deadly(*arguments, **options):
        if next(passes, None) is None:
            raise Killed(point)
        return real(*arguments, **options)

    try:
        with mock.patch(POINTS[point], deadly):
            yield
    except Killed:
        return
    assert not must, f"never got to the point {point}"
