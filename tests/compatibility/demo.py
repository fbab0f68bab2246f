"""Stores the demo as it is after its first start: its backup, its day's balance and its funnel file."""

import json

from config.server import first_start

SLUG = "site-leads"


def store(sluice, folder):
    first_start.load_examples()
    sluice.drain()
    report = sluice.json("reconcile", SLUG)
    balance = {name: report[name] for name in ("date", "counts", "amounts", "destinations", "problems")}
    (folder / "balance.json").write_text(json.dumps(balance) + "\n")
    (folder / f"{SLUG}.yaml").write_text(sluice.command("export_funnel", SLUG))
    sluice.command("backup", folder / "backup.zip")
