"""An event, timed from outside: from before its post until another connection can see its row."""

import json
import statistics
import time

from tests.benchmarks.leads import lead

# The watcher sleeps this long between looks, and looks only while an event is on its way.
LOOK_SECONDS = 0.0005
WARM_UP = 15


def p95(values):
    return statistics.quantiles(values, n=20, method="inclusive")[-1]


def timed(system, line, path, number):
    """The milliseconds until the row was seen, and how many looks that took. Each `number` must exceed the last."""
    key = number * 10 + 1
    body, looks = json.dumps(lead(key)).encode(), 1
    began = time.perf_counter()
    line.request("POST", path, body, {"Content-Type": "application/json"})
    # The reply is read afterwards, because the row may be there before it.
    while system.newest_key() != str(key):
        assert time.perf_counter() - began < 60, line.getresponse().read()
        time.sleep(LOOK_SECONDS)
        looks += 1
    milliseconds = (time.perf_counter() - began) * 1000
    reply = line.getresponse()
    assert (reply.status, json.load(reply)["stored"]) == (200, 1)
    return milliseconds, looks


def series(system, path, count):
    line, found = system.line(), []
    for number in range(count):
        # Uneven, so that the posts do not fall into step with anyone's poll.
        time.sleep(0.1 + number * 7 % 23 / 1000)
        found.append(timed(system, line, path, number))
    return found


def event(system, events):
    """`system` is a Site or a Peer."""
    # The first few find each worker cold.
    found = series(system, system.load_hook("event"), WARM_UP + events)[WARM_UP:]
    assert system.rows() == WARM_UP + events
    times, looks = zip(*found, strict=True)
    return {"p50, ms": statistics.median(times), "p95, ms": p95(times), "resolution, ms": sum(times) / sum(looks)}
