"""Compares what the CRM holds with the model of what it should hold, and with what Sluice's commands say."""

import json
from collections import Counter, defaultdict
from datetime import datetime

from tests.chaos import holiday
from tests.chaos.storm import DEAL_FIELDS, TOKENS
from tests.receivers.digests import wrong_digests
from tests.receivers.model import wrong_records, wrong_sends


def judge(storm, ask):
    """The figures, and the keys or facts that break each promise. `ask` gives a command's JSON."""
    crm, model = storm.crm, storm.model
    queues = {slug: ask("queue", "list", slug) for slug in TOKENS}
    runs = {slug: ask("runs", slug) for slug in TOKENS}
    entries = [entry for queue in queues.values() for entry in queue]
    queued_deals = {entry["key"] for entry in entries if entry["processor"] == "deal"}
    queued_events = {_event(entry) for entry in entries if entry["processor"] == "ping"}
    unknown = {_event(entry) for entry in entries if entry["failure"] == "unknown"}
    cut_off = unknown - crm.left_in_doubt

    due_deals = model.records(lambda revision: {name: revision.row[name] for name in DEAL_FIELDS[revision.funnel]})
    due_events = Counter((each.key, each.row["status"]) for each in model.news() if each.funnel == "leads")
    events = Counter((event["external_id"], event["status"]) for event in crm.events)
    faults = [
        *wrong_records(due_deals, crm.deals.values(), queued_deals),
        # Only the differences, as it reads them again for each fault.
        *wrong_sends(due_events - events, events - due_events, Counter(key for key, _status in queued_events)),
        *wrong_digests(storm.orders, map(json.loads, storm.site.command("export_table", "digests").splitlines())),
        *storm.sync.wrong_contacts(),
        *storm.holiday.faults(ask("queue", "list", holiday.SLUG), ask("runs", holiday.SLUG)),
    ]
    broken = defaultdict(list)
    for promise, key, detail in faults:
        broken[promise].append(f"{key}: {detail}")
    broken["arrived, yet queued as safe to send again"] = (queued_events - unknown) & set(events)
    broken["unknown, though not in flight at a strike"] = _unexplained(cut_off, runs["leads"], storm)
    broken["processes left behind"] = storm.left_behind
    broken["no work after a partition had healed"] = [
        each.host.name for each in storm.partitions[-1:] if crm.calls_from[each.host.address] <= each.calls_at_healing
    ]

    revisions, totals = Counter(each.funnel for order in model.revisions.values() for each in order), Counter()
    for slug in TOKENS:
        days = sorted({run["started_at"][:10] for run in runs[slug] if run["started_at"]})
        reports = [ask("reconcile", slug, "--date", day) for day in days]
        counts = sum((Counter(report["counts"]) for report in reports), Counter())
        totals += counts
        broken["reconciliation's problems"] += [problem for report in reports for problem in report["problems"]]
        if not _adds_up(counts, revisions[slug], queues[slug]):
            broken["reconciliation differs"].append({"funnel": slug, "revisions": revisions[slug], **counts})

    figures = {
        "keys": len(storm.keys),
        "revisions": dict(revisions),
        "changes back": model.met["change back"],
        "orders": len(storm.orders),
        "records replayed": storm.replayed,
        "writes of the two-way sync": storm.sync.write_count,
        "sent after the holiday": len(storm.holiday.received),
        "strikes": dict(Counter(blow for _at, blow in storm.strikes)),
        "calls": crm.call_count,
        "calls by host": {host.name: crm.calls_from[host.address] for host in storm.site.hosts},
        "faults of the CRM": {fault: count for fault, count in crm.faults.items() if fault},
        "posts refused and sent again": storm.site.refusals,
        "interrupted runs": sum(run["status"] == "interrupted" for each in runs.values() for run in each),
        "reconciliation": dict(totals),
        "queue": dict(Counter(f"{entry['processor']}: {entry['failure']}" for entry in entries)),
        "unknown after a dropped reply, a 500 or a 504": len(unknown - cut_off),
        "unknown after a strike": len(cut_off),
    }
    return figures, {promise: list(found)[:20] for promise, found in broken.items() if found}


def _event(entry):
    return entry["key"], entry["body"]["status"]


def _adds_up(counts, revisions, queue):
    # Two entries with one key and status may be of one revision at two steps, or of a revision and its change back.
    matches_queue = len({_event(entry) for entry in queue}) <= counts["queued"] <= len(queue)
    admitted, ended = counts["received"] - counts["duplicates"], counts["delivered"] + counts["queued"]
    return matches_queue and admitted == ended == revisions


def _unexplained(cut_off, runs, storm):
    """A run of the send that a strike interrupted accounts for as many of its calls as it makes at once."""
    spans = [
        (datetime.fromisoformat(run["started_at"]), datetime.fromisoformat(run["finished_at"]))
        for run in runs
        if (run["processor"], run["status"]) == ("ping", "interrupted")
    ]
    # The strike may come first: a process that is frozen with a lock holds up the others.
    room = {span: storm.parallel_calls for span in spans if any(at <= span[1] for at, _blow in storm.strikes)}
    times, unexplained = storm.crm.event_times, []
    # A call that was cut off before it reached the CRM has no time, and takes any room that is left.
    for key in sorted(cut_off, key=lambda key: key not in times):
        fitting = [span for span in room if room[span] and (key not in times or span[0] <= times[key] <= span[1])]
        if fitting:
            room[fitting[0]] -= 1
        else:
            unexplained.append(key)
    return unexplained
