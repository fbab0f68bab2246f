"""`python -m tests.benchmarks`. Prints medians as they come, then the ratios with their targets."""

import argparse
import os
import signal
import statistics
import sys
import time
import traceback
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import django

os.environ.update(DJANGO_SETTINGS_MODULE="tests.settings", DATABASE_URL="")
django.setup()

from tests.benchmarks import idle, plan, release, targets  # noqa: E402
from tests.benchmarks.site import installed  # noqa: E402
from tests.chaos.postgres import Postgres, programs  # noqa: E402


def with_steal(take):
    """Its figures, and how much of the cores' time a virtual machine's host kept back meanwhile."""

    def ticks():
        return [int(each) for each in Path("/proc/stat").read_text().split()[1:9]]

    before, figures = ticks(), take()
    spent = [now - then for now, then in zip(ticks(), before, strict=True)]
    return figures | {"steal, %": 100 * spent[-1] / max(sum(spent), 1)}


class Session:
    def __init__(self, chosen, servers, turns):
        self.chosen, self.servers, self.plan = chosen, servers, turns
        self.found, self.failed = {database: {} for database in servers}, []
        self.began = time.monotonic()

    def announce(self, what):
        print(f"{what} (at {(time.monotonic() - self.began) / 60:.1f} minutes)", flush=True)

    @contextmanager
    def trying(self, database, title):
        """A measure that fails gives no figure and fails the run, but does not cost the others theirs."""
        try:
            yield
        except Exception:
            traceback.print_exc()
            self.failed.append((database, title))

    def note(self, database, title, takes):
        if (database, title) in self.failed:
            return
        for name in takes[0]:
            values = [take[name] for take in takes]
            median = self.found[database][f"{title}: {name}"] = statistics.median(values)
            spread = f"  ({min(values):,.1f} to {max(values):,.1f})" if len(takes) > 1 else ""
            print(f"  {database:11} {title:22} {name:32} {median:10,.1f}{spread}", flush=True)

    def measure(self, group, repeats):
        for measure, usual_repeats in group.items():
            if measure.__name__ not in self.chosen:
                continue
            self.announce(measure.__name__)
            takes = defaultdict(list)
            # In turns, so that both sides of a ratio meet the machine in the same mood.
            for _repeat in range(repeats or usual_repeats):
                for database, server in self.servers.items():
                    for turn in self.plan.turns(measure, server):
                        with self.trying(database, turn.title):
                            takes[database, turn.title].append(with_steal(turn.take))
            for (database, title), taken in takes.items():
                self.note(database, title, taken)

    @contextmanager
    def resting(self):
        """One wait serves both databases, and whatever is measured inside."""
        with ExitStack() as stack:
            rests = {}
            for database, server in self.servers.items() if "idle" in self.chosen else []:
                self.announce(f"idle: running funnels on {database}")
                with self.trying(database, "idle"):
                    rests[database] = idle.Rest(stack.enter_context(installed(server)), **self.plan.sizes["idle"])
            yield
            for database, rest in rests.items():
                self.announce(f"idle: waiting out the rest on {database}")
                with self.trying(database, "idle"):
                    self.note(database, "idle", [with_steal(rest.finish)])


def parse_options():
    parser = argparse.ArgumentParser(prog="make bench", description="Measure Sluice and what it is compared with.")
    parser.add_argument("--database", choices=["sqlite", "postgresql"], help="both by default")
    which, size = parser.add_mutually_exclusive_group(), parser.add_mutually_exclusive_group()
    which.add_argument("--only", nargs="+", choices=plan.ALL)
    which.add_argument("--all", action="store_true", help="also the long measures, which other pages give")
    size.add_argument("--quick", action="store_true", help="the main measures, smaller and once each: ten minutes")
    size.add_argument("--tiny", action="store_true", help="the same, only large enough to show that they work")
    parser.add_argument("--repeats", type=int)
    parser.add_argument("--peer", metavar="PYTHON", help="the interpreter that has DBOS and Procrastinate")
    options = parser.parse_args()
    if options.database != "sqlite" and not programs():
        parser.error("PostgreSQL's server programs are not installed. Install them, or pass --database sqlite.")
    return options


def main(options, stack):
    is_small = options.quick or options.tiny
    chosen = options.only or (plan.ALL if options.all else plan.QUICK if is_small else plan.DEFAULT)
    sizes = plan.TINY_SIZES if options.tiny else plan.QUICK_SIZES if options.quick else plan.FULL_SIZES
    repeats = options.repeats or (1 if is_small else None)
    print(f"{os.cpu_count()} cores, Python {sys.version.split()[0]}")
    servers = {} if options.database == "postgresql" else {"sqlite": None}
    if options.database != "sqlite":
        servers["postgresql"] = stack.enter_context(Postgres(fsync=True))
        servers["postgresql"].start()
    released = None
    if {"bulk", "event", "intake"} & set(chosen):
        released = release.check_out(Path(stack.enter_context(TemporaryDirectory(prefix="sluice-release-"))))
        if not (options.peer and "postgresql" in servers):
            print("The peers are skipped: they need --peer and PostgreSQL.")
    peer_python = options.peer and os.path.abspath(options.peer)
    session = Session(chosen, servers, plan.Plan(sizes, released, peer_python))
    session.measure(plan.USUAL, repeats)
    with session.resting():
        session.measure(plan.DURING_REST, repeats)
    session.measure(plan.LONG, repeats)
    session.announce("The targets")
    print(*targets.lines(session.found), sep="\n")
    if is_small:
        print("The targets are meant for the full sizes and the full wait. These were smaller.")
    for database, title in session.failed:
        print(f"FAILED on {database}: {title}")
    return 1 if session.failed else 0


# So that everything it has started is stopped.
signal.signal(signal.SIGTERM, signal.default_int_handler)
with ExitStack() as started:
    sys.exit(main(parse_options(), started))
