"""The table that ends a run: each figure or ratio beside its target. A figure is named "measure: figure"."""

import operator

RATE = "records a second"
COMPARISONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}
# The row's title, its figure, what that is divided by, and the target: for both databases, or for each.
ROWS = [
    ("Event p50, ms", "event: p50, ms", None, None),
    ("... of DBOS's", "event: p50, ms", "event, DBOS: p50, ms", ("under", {"postgresql": 1})),
    ("... of DBOS's with no queue", "event: p50, ms", "event, DBOS, no queue: p50, ms", None),
    ("... of Procrastinate's", "event: p50, ms", "event, Procrastinate: p50, ms", ("under", {"postgresql": 1})),
    ("... of the release's", "event: p50, ms", "event, release: p50, ms", ("at most", 0.6)),
    ("... p95, times the p50", "event: p95, ms", "event: p50, ms", ("at most", 2)),
    ("Event p50 with a separate `work`, ms", "event, with work: p50, ms", None, None),
    ("... of DBOS's", "event, with work: p50, ms", "event, DBOS: p50, ms", None),
    ("... of Procrastinate's", "event, with work: p50, ms", "event, Procrastinate: p50, ms", None),
    ("... of the release's", "event, with work: p50, ms", "event, release: p50, ms", None),
    ("... p95, times the p50", "event, with work: p95, ms", "event, with work: p50, ms", None),
    ("Bulk, records a second", f"bulk: {RATE}", None, None),
    (
        "... of the bare driver",
        f"bulk: {RATE}",
        f"bulk, bare driver: {RATE}",
        ("at least", {"sqlite": 0.45, "postgresql": 0.5}),
    ),
    ("... times the release", f"bulk: {RATE}", f"bulk, release: {RATE}", ("at least", 1.4)),
    ("... times DBOS", f"bulk: {RATE}", f"bulk, DBOS: {RATE}", ("at least", {"postgresql": 12})),
    ("... largest process, MB", "bulk: largest process, MB", None, ("at most", 200)),
    ("Ten times the UUID keys: time", "million: seconds", "a tenth: seconds", ("at most", 12)),
    ("... memory", "million: largest process, MB", "a tenth: largest process, MB", ("at most", 1.25)),
    ("Intake, posts a second", "intake: posts a second", None, ("at least", 600)),
    ("... times the release", "intake: posts a second", "intake, release: posts a second", None),
    ("A reply during bulk: p95, ms", "contention: reply p95, ms", None, ("at most", 500)),
    ("... the worst, ms", "contention: worst reply, ms", None, ("at most", 2500)),
    ("Upserts answered at once, a second", f"instant_upsert: {RATE}", None, None),
    ("... of bare urllib3", f"instant_upsert: {RATE}", f"bare urllib3: {RATE}", ("at least", 0.4)),
    ("Upserts, % of what the latency allows", "upsert: % of what the latency allows", None, ("at least", 80)),
    ("Large database: an idle pulse, ms", "large: idle pulse, ms", None, ("at most", 10)),
    ("... a day's reconciliation, ms", "large: a day's reconciliation, ms", None, ("at most", 2000)),
    ("... the slowest page, ms", "large: slowest page, ms", None, ("at most", 500)),
    ("... a search by value, ms", "large: search by value, ms", None, ("at most", 2000)),
    ("1,000 due funnels are queued after, s", "slots: 1,000 are queued after, s", None, ("at most", 10)),
    ("A lone slot starts after, s", "slots: a lone slot starts after, s", None, ("at most", 2)),
    ("Idle `serve`, before any funnel, MB", "idle: before any funnel, MB", None, ("under", 200)),
    ("... soon after funnels, MB", "idle: soon after funnels, MB", None, ("under", 200)),
    ("... two minutes after, MB", "idle: two minutes after, MB", None, ("under", 200)),
    ("... rested, MB", "idle: rested, MB", None, ("under", 200)),
    ("... rested for, minutes", "idle: rested for, minutes", None, None),
    ("... the first event then, ms", "idle: first event, ms", None, ("under", 250)),
    ("... % of a core", "idle: % of a core", None, ("at most", 3)),
    ("... ready after, s", "idle: ready after, s", None, ("at most", 5)),
]


def lines(found):
    """`found` has each database's figures. A row that was not measured is left out."""
    yield " " * 40 + "".join(f"{database:>12}       " for database in found) + "target"
    # The peers run only on PostgreSQL, in turns with both databases.
    of_peers = {
        name: value for name, value in found.get("postgresql", {}).items() if "DBOS" in name or "Procrastinate" in name
    }
    for title, name, divisor, target in ROWS:
        values = {database: _value(of_peers | figures, name, divisor) for database, figures in found.items()}
        if any(value is not None for value in values.values()):
            cells = "".join(_cell(value, target, database) for database, value in values.items())
            yield f"{title:40}{cells}{_in_words(target)}".rstrip()


def _value(figures, name, divisor):
    if name not in figures or (divisor and divisor not in figures):
        return None
    return figures[name] / figures[divisor] if divisor else figures[name]


def _cell(value, target, database):
    if value is None:
        return " " * 19
    words, bounds = target or (None, None)
    bound = bounds.get(database) if isinstance(bounds, dict) else bounds
    misses = bound is not None and not COMPARISONS[words](value, bound)
    return f"{value:12,.2f} {'MISS' if misses else '':6}"


def _in_words(target):
    if not target:
        return ""
    words, bounds = target
    if isinstance(bounds, dict):
        bounds = ", ".join(f"{bound} on {database}" for database, bound in bounds.items())
    return f"{words} {bounds}"
