"""What a funnel's page shows."""

from typing import Any

from django.db.models import OuterRef, Subquery
from django.utils.translation import gettext as _

from config.admin import schedules, slots
from config.admin.common import Tone, badge, when
from config.admin.spending import spending
from funnels import packets
from funnels.graph import Graph
from funnels.models import Funnel, Run, State, Status
from processors import registry
from processors.failures import Broken
from scheduling.models import Schedule

_RUN_TONES: dict[str, Tone] = {Status.SUCCEEDED: "good", Status.QUEUED: "busy", Status.RUNNING: "busy"}


def state(funnel: Funnel, *, busy: bool) -> str:
    if funnel.archived:
        return badge(_("Archived"), "idle")
    if funnel.paused:
        return badge(_("Paused"), "warn")
    return badge(_("Running"), "busy") if busy else badge(_("Active"), "good")


def context(funnel: Funnel, *, with_addresses: bool) -> dict[str, Any]:
    graph, schedule = Graph(funnel), Schedule.objects.filter(funnel=funnel).first()
    warnings, addresses = graph.warnings(), []
    try:
        addresses = [(each, each.webhook_url) for each in graph.roots if with_addresses and each.webhook_url]
    except Broken as error:
        warnings.append(error.message)
    return {
        "funnel": funnel,
        "paused_until": funnel.paused_until and when(funnel.paused_until, funnel.zone),
        "schedule": schedule,
        "schedule_summary": schedule and schedules.summary(schedule),
        "next_slot": schedules.next_slot(schedule),
        "slots": slots.latest(funnel),
        "spending": spending(funnel),
        "addresses": addresses,
        "warnings": warnings,
        "steps": _steps(graph),
    }


def _steps(graph: Graph) -> list[dict[str, Any]]:
    newest = Subquery(Run.objects.filter(processor=OuterRef("pk")).order_by("-id").values("id")[:1])
    ids = graph.funnel.processors.present().annotate(newest=newest).values("newest")
    last_runs = {run.processor_id: run for run in Run.objects.filter(pk__in=ids)}
    counts = packets.counts(graph.funnel)
    return [
        {
            "processor": each,
            "kind": getattr(registry.kinds().get(each.kind), "title", each.kind),
            "links": graph.links_to(each),
            "counts": [(name, State(name).label, count) for name, count in counts.get(pk, {}).items() if count],
            "last_run": _last_run(last_runs[pk], graph.funnel) if pk in last_runs else None,
        }
        for pk, each in graph.processors.items()
    ]


def _last_run(run: Run, funnel: Funnel) -> dict[str, Any]:
    label, tone = run.get_status_display(), _RUN_TONES.get(run.status, "idle")
    if run.has_problems:
        label, tone = (_("With failures"), "warn") if run.status == Status.SUCCEEDED else (label, "bad")
    return {"pk": run.pk, "badge": badge(label, tone), "when": when(run.finished_at or run.queued_at, funnel.zone)}
