"""A `serve` that has run funnels and is then left alone: its memory, its share of a core, and its next event."""

import threading
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from tests.benchmarks import events, measures, upserts

EVENTS = 20
SETTLE_SECONDS = 5


def megabytes(site):
    """PSS, but with the pages of libraries counted in full: plain PSS falls when another Python runs beside it."""
    own, of_files = 0, defaultdict(int)
    for pid in site.processes():
        # A worker may be replaced at this very moment.
        with suppress(OSError):
            for name, kilobytes, *_rest in _lines(pid, "smaps_rollup"):
                own += int(kilobytes) if name == "Pss_Anon:" else 0
            for part, kilobytes in _file_pages(pid).items():
                of_files[part] = max(of_files[part], kilobytes)
    return (own + sum(of_files.values())) / 1024


def _lines(pid, file):
    return [line.split() for line in Path(f"/proc/{pid}/{file}").read_text().splitlines() if line.count(" ")]


def _file_pages(pid):
    """The resident kilobytes of each mapped part of a file, without the pages that the process has changed."""
    found, part = defaultdict(int), None
    for name, *values in _lines(pid, "smaps"):
        if not name.endswith(":"):
            part = tuple(values[1:4])
        elif name == "Rss:":
            found[part] += int(values[0])
        elif name == "Anonymous:":
            found[part] -= int(values[0])
    return found


class Rest:
    """Making one runs the funnels. Other measures may then use the wait, before `finish`."""

    def __init__(self, site, records, minutes):
        self.site, self.minutes = site, minutes
        site.stop()
        site.db.execute("DELETE FROM reliability_mark")
        self.figures = {"ready after, s": site.start()}
        time.sleep(SETTLE_SECONDS)
        self._note_memory("before any funnel, MB")
        measures.bulk(site, records)
        upserts.instant_upsert(site, records // 40)
        self.path = site.load_hook("event")
        events.series(site, self.path, EVENTS)
        self.since = time.monotonic()
        time.sleep(SETTLE_SECONDS)
        self._note_memory("soon after funnels, MB")
        self.counted_from, self.cpu_seconds = time.monotonic(), site.cpu_seconds()
        self.timer = threading.Timer(120 - SETTLE_SECONDS, self._note_memory, ["two minutes after, MB"])
        self.timer.daemon = True
        self.timer.start()

    def _note_memory(self, name):
        self.figures[name] = megabytes(self.site)

    def finish(self):
        time.sleep(max(self.since + 60 * self.minutes - time.monotonic(), SETTLE_SECONDS))
        self.timer.cancel()
        self.timer.join()
        share = (self.site.cpu_seconds() - self.cpu_seconds) / (time.monotonic() - self.counted_from)
        self._note_memory("rested, MB")
        self.figures["rested, plain PSS, MB"] = sum(self.site.megabytes("smaps_rollup", "Pss"))
        minutes = (time.monotonic() - self.since) / 60
        first, _looks = events.timed(self.site, self.site.line(), self.path, EVENTS)
        return self.figures | {"% of a core": 100 * share, "rested for, minutes": minutes, "first event, ms": first}
