"""`python -m tests.chaos`. Exits 1 if a promise is broken, and then keeps the logs."""

import argparse
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import django

os.environ.update(DJANGO_SETTINGS_MODULE="tests.settings", DATABASE_URL="")
django.setup()

from tests.chaos.judge import judge  # noqa: E402
from tests.chaos.postgres import Postgres, programs  # noqa: E402
from tests.chaos.site import Site  # noqa: E402
from tests.chaos.storm import Storm  # noqa: E402


def survives(database, options):
    folder, began = Path(tempfile.mkdtemp(prefix="sluice-chaos-")), time.monotonic()
    print(f"{database}, seed {options.seed}, logs in {folder}", flush=True)
    with ExitStack() as stack:
        if postgres := stack.enter_context(Postgres()) if database == "postgresql" else None:
            postgres.start()
        site = Site(folder, postgres.url if postgres else f"sqlite:///{folder}/chaos.sqlite3", options.lease)
        storm = Storm(site, seed=options.seed, records=options.records, strikes=options.strikes, postgres=postgres)
        stack.enter_context(storm.crm)
        storm.run(options.minutes * 60)
        figures, broken = judge(storm, site.json)
    print(json.dumps({**figures, "seconds": round(time.monotonic() - began), "broken promises": broken}, indent=2))
    if not broken:
        shutil.rmtree(folder)
    return not broken


parser = argparse.ArgumentParser(prog="make chaos", description="Strike real processes, and check the promises.")
parser.add_argument("--database", choices=["sqlite", "postgresql"], help="both by default")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--records", type=int, default=20_000)
parser.add_argument("--strikes", type=int, default=50, help="kills and freezes")
parser.add_argument("--lease", type=int, default=8, help="SLUICE_LEASE_SECONDS")
parser.add_argument("--minutes", type=int, default=30, help="the limit for each database")
options = parser.parse_args()
if options.database != "sqlite" and not programs():
    parser.error("PostgreSQL's server programs are not installed. Install them, or pass --database sqlite.")
# So that everything it has started is stopped.
signal.signal(signal.SIGTERM, signal.default_int_handler)
verdicts = [survives(name, options) for name in ([options.database] if options.database else ["sqlite", "postgresql"])]
sys.exit(not all(verdicts))
