"""Which measures there are, how large each is, and who takes turns in it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.benchmarks import connections, databases, events, growth, isolation, limit, many, measures, upserts
from tests.benchmarks.peers import running
from tests.benchmarks.site import installed, new_database

# With how many times each is repeated. The second group runs while `idle` waits.
USUAL = {events.event: 2, measures.bulk: 3, measures.intake: 2, upserts.instant_upsert: 3}
DURING_REST = dict.fromkeys([measures.contention, measures.upsert, measures.million, measures.large, measures.slots], 1)
LONG = {measures.python: 3} | connections.MEASURES | isolation.MEASURES | growth.MEASURES | many.MEASURES
LONG |= databases.MEASURES
QUICK = ["event", "bulk", "intake", "instant_upsert", "idle", "million"]


def names(group):
    return [measure.__name__ for measure in group]


DEFAULT = [*names(USUAL), "idle", *names(DURING_REST)]
ALL = [*DEFAULT, *names(LONG)]
FULL_SIZES = {
    "event": {"events": 60},
    "bulk": {"records": measures.BULK},
    "instant_upsert": {"records": 3000},
    "idle": {"records": 20_000, "minutes": 15},
    "million": {"records": 10 * measures.BULK},
}
QUICK_SIZES = {
    "event": {"events": 40},
    "bulk": {"records": 30_000},
    "intake": {"posts": 2000},
    "instant_upsert": {"records": 1500},
    "idle": {"records": 5000, "minutes": 2},
    "million": {"records": 100_000},
}
TINY_SIZES = {
    "event": {"events": 5},
    "bulk": {"records": 1000},
    "intake": {"posts": 80},
    "instant_upsert": {"records": 80},
    "idle": {"records": 400, "minutes": 0.1},
    "million": {"records": 2000},
}


@dataclass
class Turn:
    title: str
    take: Callable[[], dict]


@dataclass
class Plan:
    sizes: dict
    # The released code's folder and the peers' interpreter. Either may be None.
    release: Path | None
    peer_python: str | None

    def turns(self, measure, postgres):
        """One take of `measure`, between whatever it is compared with. On SQLite if `postgres` is None."""
        size = self.sizes.get(measure.__name__, {})
        sized = partial(measure, **size)

        def ours(title, work=sized, **options):
            return Turn(title, lambda: _within(installed(postgres, **options), work))

        def peers(titles, work):
            if not (postgres and self.peer_python):
                return []
            start = partial(running.started, python=self.peer_python, postgres=postgres)
            return [Turn(title, lambda title=title: _within(start(title), work)) for title in titles]

        today = ours(measure.__name__)
        released = [ours(f"{today.title}, release", code=self.release)] if self.release else []
        if measure is events.event:
            apart = ours("event, with work", apart=True)
            return [*released, apart, today, *_titled("event", peers(running.PROGRAMS, sized))]
        if measure is measures.bulk:
            bare = Turn("bulk, bare driver", partial(_bare_driver, postgres, **size))
            return [bare, today, *released, *_titled("bulk", peers(["DBOS"], partial(running.bulk, **size)))]
        if measure is measures.intake:
            return [today, *released]
        if measure is upserts.instant_upsert:
            return [Turn("bare urllib3", partial(upserts.bare_loop, **size)), today]
        if measure is measures.million:
            tenth = ours("a tenth", partial(measure, records=size["records"] // 10))
            return [tenth, today, tenth]
        return [today]


def _titled(measure, turns):
    return [Turn(f"{measure}, {turn.title}", turn.take) for turn in turns]


def _within(context, work):
    with context as system:
        return work(system)


def _bare_driver(postgres, records):
    if postgres:
        with new_database(postgres) as url:
            seconds = limit.on_postgresql(url, records)
    else:
        with TemporaryDirectory(prefix="sluice-bench-") as folder:
            seconds = limit.on_sqlite(Path(folder, "limit.sqlite3"), records)
    return {"records a second": records / seconds}
