"""The benchmark's own judgement. `make bench ARGS=--tiny` tries the measures themselves."""

import io
import time
from types import SimpleNamespace

from tests.benchmarks import events, targets


def test_an_event_lasts_until_its_row_is_seen_however_soon_the_reply_comes():
    reply = SimpleNamespace(status=200, read=io.BytesIO(b'{"stored": 1}').read)
    line = SimpleNamespace(request=lambda *arguments: None, getresponse=lambda: reply)
    keys = iter(["61"] * 20 + ["71"])
    began = time.perf_counter()

    milliseconds, looks = events.timed(SimpleNamespace(newest_key=keys.__next__), line, "/", 7)

    assert looks == 21
    assert 20 * events.LOOK_SECONDS <= milliseconds / 1000 <= time.perf_counter() - began


def test_a_ratio_is_judged_by_its_own_databases_target():
    figures = {"bulk: records a second": 4700, "bulk, bare driver: records a second": 10_000}

    _heading, _rate, share = targets.lines({"sqlite": figures, "postgresql": figures})

    assert " ".join(share.split()).startswith("... of the bare driver 0.47 0.47 MISS at least")
