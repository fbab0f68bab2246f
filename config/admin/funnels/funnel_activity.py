"""The live part of the canvas: each processor's counts, last result and progress, in three queries."""

from typing import Any

from django.db.models import IntegerField, OuterRef, Subquery, Sum
from django.utils.translation import gettext as _

from config.admin.base.common import Tone
from funnels.models import NEEDING_A_PERSON, Funnel, Packet, Permit, Run, State, Status
from reliability.accounting import read_back_problems

# Counting stops past this, so that a poll never walks a million packets.
MOST = 9999


class _Capped(Subquery):
    template = "(SELECT COUNT(*) FROM (%(subquery)s) capped)"

    def __init__(self, **where: Any) -> None:
        packets = Packet.objects.filter(processor=OuterRef("pk"), **where)
        super().__init__(packets.values("state")[: MOST + 1], output_field=IntegerField())


def _capped_text(count: int) -> str:
    return f"{MOST}+" if count > MOST else str(count)


def counts(funnel: Funnel) -> dict[int, dict[str, int]]:
    """By processor's id. Packets that wait for a person are `held`, and are not among `waiting`."""
    columns = {"held": _Capped(state=State.WAITING, permit__in=NEEDING_A_PERSON)}
    columns |= {state: _Capped(state=state) for state in State.values}
    columns["waiting"] = _Capped(state=State.WAITING, permit=Permit.RELEASED)
    rows = funnel.processors.present().annotate(**columns).values("pk", *columns)
    return {row["pk"]: {name: row[name] for name in columns} for row in rows}


def activity(funnel: Funnel) -> dict[str, Any]:
    ended = Run.objects.filter(processor=OuterRef("pk")).exclude(finished_at=None).order_by("-id")
    ids = funnel.processors.present().annotate(newest=Subquery(ended.values("id")[:1])).values("newest")
    last = {run.processor_id: run for run in Run.objects.filter(pk__in=ids)}
    pending = Run.objects.pending().filter(funnel=funnel).values_list("processor_id", "status")
    handled = {(pk, status): total for pk, status, total in pending.annotate(total=Sum("handled"))}
    labels = {"held": _("For a person"), **{state.value: str(state.label) for state in State}}
    nodes = {}
    for pk, found in counts(funnel).items():
        node: dict[str, Any] = {
            "counts": [[name, f"{labels[name]}: {_capped_text(count)}"] for name, count in found.items() if count],
            **_result(last.get(pk), funnel),
        }
        if (done := handled.get((pk, Status.RUNNING))) is not None:
            left = found["waiting"] + found["running"]
            node |= {"result": f"{Status.RUNNING.label}: {done}", "tone": "busy", "running": True}
            node["share"] = done / (done + left) if 0 < left <= MOST else None
        elif (pk, Status.QUEUED) in handled:
            node |= {"result": _("About to run"), "tone": "busy"}
        nodes[pk] = node
    has_problems = funnel.pk in read_back_problems.funnel_ids()
    text, tone = standing(funnel, busy=bool(handled), has_read_back_problems=has_problems)
    return {"busy": bool(handled), "state": text, "tone": tone, "nodes": nodes}


def standing(funnel: Funnel, *, busy: bool, has_read_back_problems: bool) -> tuple[str, Tone]:
    if funnel.archived:
        return _("Archived"), "idle"
    if funnel.paused:
        return _("Paused"), "warn"
    if has_read_back_problems:
        return _("Read-back problems"), "bad"
    return (_("Running"), "busy") if busy else (_("Active"), "good")


def _result(run: Run | None, funnel: Funnel) -> dict[str, Any]:
    if not (run and run.finished_at):
        return {"result": _("Not run yet"), "tone": "idle", "details": ""}
    label, tone = run.get_status_display(), "good" if run.status == Status.SUCCEEDED else "idle"
    if run.has_problems:
        label, tone = (_("With failures"), "warn") if run.status == Status.SUCCEEDED else (label, "bad")
    lines = [f"{run.finished_at.astimezone(funnel.zone):%Y-%m-%d %H:%M:%S %Z}", run.summary, run.error, run.warning]
    return {"result": label, "tone": tone, "details": "\n".join(line[:300] for line in lines if line)}
