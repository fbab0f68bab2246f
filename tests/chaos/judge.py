"""Compares what senders were promised with what the CRM holds and what Sluice's commands say."""

from collections import Counter
from datetime import datetime

from tests.chaos.storm import PARALLEL_CALLS


def judge(storm, ask):
    """The figures, and the keys or facts that break each promise. `ask` gives a command's JSON."""
    crm, keys = storm.crm, set(storm.keys)
    entries, runs = ask("queue", "list", "leads"), ask("runs", "leads")
    days = sorted({run["started_at"][:10] for run in runs if run["started_at"]})
    reports = [ask("reconcile", "leads", "--date", day) for day in days]
    counts = sum((Counter(report["counts"]) for report in reports), Counter())
    deals, events = Counter(crm.keys), Counter(event["n"] for event in crm.events)
    queued = {name: {entry["key"] for entry in entries if entry["processor"] == name} for name in ("deal", "ping")}
    unknown = {entry["key"] for entry in entries if entry["failure"] == "unknown"}
    cut_off = unknown - crm.left_in_doubt
    delivered = keys - queued["deal"] - queued["ping"]
    broken = {
        "neither a deal nor queued": keys - set(deals) - queued["deal"],
        "neither an event nor queued": keys - set(events) - queued["ping"],
        "a deal twice": [key for key, count in deals.items() if count > 1],
        "an event twice": [key for key, count in events.items() if count > 1],
        "never given to Sluice": (set(deals) | set(events)) - keys,
        "arrived, yet queued as safe to send again": (queued["ping"] - unknown) & set(events),
        "unknown, though not in flight at a strike": _unexplained(cut_off, runs, storm),
        "reconciliation's problems": [problem for report in reports for problem in report["problems"]],
        "reconciliation differs": []
        if (counts["delivered"], counts["received"] - counts["duplicates"]) == (len(delivered), len(keys))
        else [dict(counts)],
        "processes left behind": storm.left_behind,
    }
    figures = {
        "records": len(keys),
        "strikes": dict(Counter(blow for _at, blow in storm.strikes)),
        "calls": len(crm.calls),
        "faults of the CRM": {fault: count for fault, count in crm.faults.items() if fault},
        "posts refused and sent again": storm.site.refusals,
        "interrupted runs": sum(run["status"] == "interrupted" for run in runs),
        "reconciliation": dict(counts),
        "queue": dict(Counter(f"{entry['processor']}: {entry['failure']}" for entry in entries)),
        "unknown after a dropped reply or a 500": len(unknown - cut_off),
        "unknown after a strike": len(cut_off),
    }
    return figures, {promise: list(found)[:20] for promise, found in broken.items() if found}


def _unexplained(cut_off, runs, storm):
    """A run of the send that a strike interrupted accounts for as many of its calls as it makes at once."""
    spans = [
        (datetime.fromisoformat(run["started_at"]), datetime.fromisoformat(run["finished_at"]))
        for run in runs
        if (run["processor"], run["status"]) == ("ping", "interrupted")
    ]
    # The strike may come first: a process that is frozen with a lock holds up the others.
    room = {span: PARALLEL_CALLS for span in spans if any(at <= span[1] for at, _blow in storm.strikes)}
    times, unexplained = storm.crm.event_times, []
    # A call that was cut off before it reached the CRM has no time, and takes any room that is left.
    for key in sorted(cut_off, key=lambda key: key not in times):
        fitting = [span for span in room if room[span] and (key not in times or span[0] <= times[key] <= span[1])]
        if fitting:
            room[fitting[0]] -= 1
        else:
            unexplained.append(key)
    return unexplained
