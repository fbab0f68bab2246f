"""The JSON that the commands print and the API answers with."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from django.db.models.functions import Coalesce

from funnels import packets, trace
from funnels.models import Funnel, Record, Replay, Run, State
from funnels.packets import Packets
from reliability import queue
from reliability.accounting.outcomes import with_outcome
from reliability.evidence import story
from reliability.evidence.acts import Act
from reliability.evidence.decisions import Decision
from reliability.queue import Entries
from scheduling.consequences import Consequence
from scheduling.models import Schedule
from scheduling.replay.figures import Preview

Json = dict[str, Any]
# Rows fetched at a time for a long list. Few, since one may hold a megabyte.
CHUNK = 100
STATES = [State.WAITING, State.PARKED, State.RUNNING, State.DONE, State.FILTERED, State.QUEUED]
_RUN_COUNTS = ["handled", "failed", "tokens", "yes", "no", "parked", "already_sent", "duplicates"]
_PREVIEW_COUNTS = [
    "reached", "changed", "new", "unchanged", "skipped", "resent", "overwriting", "abandoned", "held", "failing",
    "assumed", "unforeseen",
]  # fmt: skip


def iso(moment: datetime | None, funnel: Funnel) -> str | None:
    return moment.astimezone(funnel.zone).isoformat() if moment else None


def status(funnel: Funnel) -> Json:
    counts = packets.counts(funnel)
    next_slot = Schedule.objects.filter(funnel=funnel).values_list("next_slot", flat=True).first()
    return {
        "paused": funnel.paused,
        "next_slot": iso(next_slot, funnel),
        "processors": {
            step.name: {state.value: counts[step.pk][state] for state in STATES} for step in funnel.processors.present()
        },
    }


def run(run: Run) -> Json:
    return {
        "id": run.pk,
        "processor": run.processor.name,
        "trigger": run.trigger,
        "status": run.status,
        **{name: getattr(run, name) for name in _RUN_COUNTS},
        "started_at": iso(run.started_at, run.funnel),
        "finished_at": iso(run.finished_at, run.funnel),
        "error": run.error,
        "warning": run.warning,
        "pass": str(run.pass_id),
    }


def entries(chosen: Entries) -> Iterator[Json]:
    names = ["id", "processor", "key", "failure", "error", "body", "data"]
    columns = ["id", "processor__name", "key", "failure", "error", "original_body", Coalesce("corrected", "data")]
    rows = queue.with_original(chosen.order_by("id")).values_list(*columns)
    return (dict(zip(names, row, strict=True)) for row in rows.iterator(CHUNK))


def waiting(funnel: Funnel, chosen: Packets) -> Iterator[Json]:
    outdated = set(packets.outdated(chosen).values_list("pk", flat=True))
    listed = chosen.select_related("processor__progress", "record").order_by("id")
    for packet in listed.defer("data", "output", "record__body", "record__meta").iterator(CHUNK):
        yield {
            "id": packet.pk,
            "processor": packet.processor.name,
            "key": packet.record.key + packet.part,
            "why": trace.explain(packet, funnel),
            "state": packet.state,
            "due_at": iso(packet.due_at, funnel),
            "outdated": packet.pk in outdated,
        }


def warnings(heard: list[Consequence]) -> Json:
    return {"warnings": [each.report for each in heard]}


def revisions(funnel: Funnel, key: str) -> list[Json]:
    return [_revision(record) for record in with_outcome(trace.revisions(funnel, key))]


def _revision(record: Record) -> Json:
    members = {"members": [each.record.key + each.part for each in trace.members(record)]} if record.members else {}
    return {
        "revision": record.revision,
        "received_at": iso(record.received_at, record.funnel),
        "outcome": vars(record)["result"],
        "superseded": bool(trace.superseded_among([record.pk])),
        "body": record.body,
        **members,
        "steps": [_stop(told, record.funnel) for told in story.of_record(record)],
    }


def _stop(told: story.Told, funnel: Funnel) -> Json:
    stop = told.stop
    packet, whole = stop.packet, trace.whole_of(stop.packet)
    return {
        "processor": packet.processor.name,
        "state": packet.state,
        "explanation": stop.explanation,
        "arrived_at": iso(packet.created_at, funnel),
        "finished_at": iso(packet.finished_at, funnel),
        "due_at": iso(packet.due_at, funnel),
        "changes": stop.changes,
        "errors": packet.errors or [],
        "remote_id": packet.remote_id,
        "superseded": trace.is_superseded(packet),
        "acts": [_act(act, funnel) for act in told.acts],
        "decision": _decision(told.decision) if told.decision else None,
        "calls": [{"at": iso(at, funnel), **call._asdict()} for at, call in told.calls],
        **({"group": whole.key} if whole else {}),
        **({"replay": _replay(stop.replay, funnel)} if stop.replay else {}),
    }


def _act(act: Act, funnel: Funnel) -> Json:
    return {
        "act": str(act.verb),
        "user": act.who or None,
        "at": iso(act.at, funnel),
        "explanation": act.text,
        "note": act.note,
        "changes": act.changes,
        "applied_at": iso(act.applied_at, funnel),
    }


def _decision(decision: Decision) -> Json:
    return {"match": decision.match, "conditions": [each._asdict() for each in decision.conditions]}


def _replay(replay: Replay, funnel: Funnel) -> Json:
    who = replay.user.get_username() if replay.user else None
    return {"id": replay.pk, "user": who, "at": iso(replay.asked_at, funnel), "reason": replay.reason}


def preview(foreseen: Preview, replay: Replay | None) -> Json:
    return {
        "records": foreseen.records,
        "changed": foreseen.changed,
        "unchanged": foreseen.unchanged,
        "sends_skipped": foreseen.sends_skipped,
        "tokens": foreseen.tokens,
        "corrections_undone": foreseen.corrections_undone,
        "left_out": dict(foreseen.left_out),
        "steps": {
            each.step.name: {
                **{name: getattr(each, name) for name in _PREVIEW_COUNTS},
                "examples": [{"key": example.key, "changes": example.changes} for example in each.examples],
            }
            for each in foreseen.steps
        },
        "id": replay.pk if replay else None,
    }
