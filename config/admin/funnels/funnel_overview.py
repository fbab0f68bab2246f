"""What a funnel's page shows."""

import json
import logging
import shlex
from typing import Any

from django.utils.translation import gettext as _

from config.admin.base.common import badge, when
from config.admin.funnels import funnel_activity, schedules, slots
from config.admin.funnels.funnel_sample import sample
from config.admin.funnels.spending import spending
from config.admin.steps import kind_layout
from config.admin.steps.processor_forms import branch_label
from funnels import graph_rules
from funnels.graph import Graph, branches
from funnels.models import Branch, Funnel, Link, Processor
from funnels.queries import DIRECT
from funnels.windows import WEEKDAYS
from processors import registry, summaries
from processors.failures import Broken
from processors.models import Connection
from processors.values import spans
from reliability.alerts import letters
from reliability.alerts.findings import Wording, in_words
from reliability.two_way import pairs
from scheduling.models import Schedule

logger = logging.getLogger(__name__)


def state(funnel: Funnel, *, busy: bool, has_read_back_problems: bool) -> str:
    return badge(*funnel_activity.standing(funnel, busy=busy, has_read_back_problems=has_read_back_problems))


def alerts(funnel: Funnel) -> list[Wording]:
    """What is wrong with it now. An alert about a connection may be about other funnels too."""
    lasting = funnel.incidents.filter(closed_at=None, ending="").order_by("id")
    return [in_words(each) for alert in lasting for each in letters.leading(alert) if each["funnel"] == funnel.pk]


def context(funnel: Funnel, *, with_addresses: bool, may_try: bool) -> dict[str, Any]:
    graph, schedule = Graph(funnel), Schedule.objects.filter(funnel=funnel).first()
    warnings = graph_rules.warnings(graph)
    activity = funnel_activity.activity(funnel)
    sources = graph.roots if with_addresses else []
    try:
        addresses = [(each, each.webhook_url, _curl(each, graph)) for each in sources if each.webhook_url]
    except Broken as error:
        addresses = []
        warnings.append(error.message)
    return {
        "funnel": funnel,
        "paused_until": funnel.paused_until and when(funnel.paused_until, funnel.zone),
        "schedule": schedule,
        "schedule_summary": schedule and schedules.summary(schedule),
        "next_slot": schedules.next_slot(schedule),
        "synced_with": pairs.opposite_funnels(graph),
        "slots": slots.latest(funnel),
        "spending": spending(funnel),
        "addresses": addresses,
        "warnings": warnings,
        "steps": [{**step, "live": activity["nodes"].get(step["processor"].pk)} for step in _steps(graph)],
        "drawing": {
            "links": [[each.parent_id, each.child_id, each.branch, _label(each)] for each in graph.links],
            "activity": activity,
        },
        "may_try": may_try,
    }


def _label(link: Link) -> str:
    if link.branch != DIRECT:
        return link.get_branch_display()
    return _("Events") if link.parent.is_source else _("The record")


def _steps(graph: Graph) -> list[dict[str, Any]]:
    connections = dict(Connection.objects.values_list("pk", "name"))
    return [_step(each, graph, connections.get(each.connection_id or 0)) for each in graph.processors.values()]


def _step(processor: Processor, graph: Graph, connection: str | None) -> dict[str, Any]:
    kind = registry.kinds().get(processor.kind)
    own_branches = branches(processor) if kind else []
    return {
        "processor": processor,
        "is_installed": bool(kind),
        "kind": kind.title if kind else processor.kind,
        "summary": summary(processor, connection) if kind else processor.kind,
        "group": "decide" if Branch.YES in own_branches else kind_layout.group_of(processor.traits),
        "branches": own_branches,
        "links": graph.links_to(processor),
        "places": _places(processor, graph, own_branches),
        "timing": _timing(processor, graph.funnel),
    }


def summary(processor: Processor, connection: str | None) -> str:
    kind = processor.kind_class
    config = {**kind.form.defaults(), **processor.config, "connection": connection or ""}
    try:
        return summaries.shown(str(kind.summary(config) or kind.title))
    except Exception:
        # A plug-in's mistake must not take away the page on which its step is mended.
        logger.exception("The kind %s could not summarise a step.", processor.kind)
        return str(kind.title)


def _places(processor: Processor, graph: Graph, own_branches: list[Branch]) -> list[dict[str, Any]]:
    """Where a "+" offers a new step: on each link from `processor`, and on each usual branch that has none."""
    links = [link for link in graph.links_from(processor) if link.branch != DIRECT]
    taken = {Branch.FAILURE, Branch.REMOVED, *(link.branch for link in links)}
    free = [branch for branch in own_branches if branch not in taken]
    return [
        *(_place(processor, link.branch, link.child) for link in links),
        *(_place(processor, branch, None) for branch in free),
    ]


def _place(parent: Processor, branch: str, child: Processor | None) -> dict[str, Any]:
    label = _("Add a step between “%(parent)s” and “%(child)s”") if child else _("Add a step after “%(parent)s”")
    return {
        "branch": str(branch),
        "branch_label": Branch(branch).label,
        "child": child,
        "label": label % {"parent": branch_label(parent, branch), "child": child},
    }


def _timing(processor: Processor, funnel: Funnel) -> list[tuple[Any, Any]]:
    window = processor.window
    days = ", ".join(str(WEEKDAYS[day]) for day in window.days) if window and len(window.days) < 7 else ""
    settings = [
        (_("wait after the previous step"), processor.delay and spans.as_text(processor.delay)),
        (_("wait until"), processor.run_at and when(processor.run_at, funnel.zone)),
        (_("window"), window and f"{window.opens:%H:%M}–{window.closes:%H:%M} {window.zone}"),
        (_("window days"), days),
        (_("on holidays"), processor.window_skip_holidays and _("closed")),
        (_("records an hour"), processor.hourly_limit),
    ]
    return [(label, value) for label, value in settings if value]


def _curl(source: Processor, graph: Graph) -> str:
    """Empty for a webhook that checks signatures, which would refuse the post."""
    if source.config.get("signature"):
        return ""
    body = shlex.quote(json.dumps(sample(source, graph), ensure_ascii=False))
    return f"curl {shlex.quote(source.webhook_url)} -H 'Content-Type: application/json' -d {body}"
