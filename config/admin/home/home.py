"""Home: what needs a person, then how each funnel's day is going."""

from collections import Counter
from typing import Any

from django.core.exceptions import PermissionDenied
from django.db.models import Count
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.utils.formats import number_format
from django.utils.translation import gettext as _

from config.admin.base import navigation
from config.admin.base.common import badge
from config.admin.base.navigation import may_open
from config.admin.base.operations import list_address
from config.admin.funnels import funnel_overview
from config.admin.funnels.schedules import next_slot
from config.admin.reliability import handover
from funnels.models import Funnel, Packet, Record, Run
from reliability import health
from reliability.accounting import overview, read_back_problems
from reliability.accounting.reconciliation import LINES, OTHER_OUTCOMES
from reliability.alerts import letters
from reliability.models import DailyReport, QueueEntry

MOST_ALERTS = 5
SPARK_STEP, SPARK_HEIGHT = 8, 24
Counts = dict[str, int]


def context(request: HttpRequest) -> dict[str, Any]:
    sees_queue, sees_funnels = may_open(request, QueueEntry), may_open(request, Funnel)
    funnels = list(Funnel.objects.filter(archived=False).select_related("schedule")) if sees_funnels else []
    arrived = overview.arrivals(funnels)
    rows = _rows(request, funnels, arrived, overview.outcomes_today(overview.quick_to_count(funnels, arrived)))
    alerts = list(navigation.open_incidents(request).order_by("-id")[: MOST_ALERTS + 1])
    needs = {
        "alerts": [(each, letters.wordings(each)) for each in alerts[:MOST_ALERTS]],
        "gaps": handover.gaps(request),
        "unbalanced": [row for row in rows if row["lost"] and row["report"]],
        "unreadable": list(read_back_problems.unreadable(funnels)),
        "queued": QueueEntry.objects.open().count() if sees_queue else 0,
        "waiting": overview.awaiting_approval().count() if may_open(request, Packet) else 0,
    }
    return {
        **needs,
        "needs_you": any(needs.values()),
        "more_alerts": len(alerts) > MOST_ALERTS,
        "differing": read_back_problems.differing().count(),
        "rows": rows,
        "heartbeats": health.heartbeats(),
        "sees_funnels": sees_funnels,
        "sees_records": may_open(request, Record),
    }


def delivered(request: HttpRequest) -> HttpResponse:
    """The counts that Home does not wait for. With `?rows` as its table's rows; otherwise as JSON, only deliveries."""
    if not may_open(request, Funnel):
        raise PermissionDenied
    asked = set(request.GET.getlist("funnel"))
    funnels = [each for each in Funnel.objects.all() if str(each.pk) in asked]
    counted = {each.pk: overview.outcomes_lately(each) for each in funnels}
    if "rows" in request.GET:
        rows = _rows(request, funnels, overview.arrivals(funnels), counted)
        return render(request, "admin/home/rows.html", {"rows": rows})
    return JsonResponse({pk: number_format(each["delivered"], force_grouping=True) for pk, each in counted.items()})


def _rows(
    request: HttpRequest, funnels: list[Funnel], arrived: dict[int, list[int]], counted: dict[int, Counts]
) -> list[dict[str, Any]]:
    busy = set(Run.objects.pending().values_list("funnel", flat=True))
    with_problems = read_back_problems.funnel_ids()
    earlier = _queued_on_earlier_days(funnels)
    sees_queue, sees_reports, sees_records = (may_open(request, each) for each in (QueueEntry, DailyReport, Record))
    rows = []
    for funnel in funnels:
        counts, days = counted.get(funnel.pk, {}), arrived[funnel.pk]
        chosen = {"funnel__id__exact": funnel.pk}
        state = _state(funnel, counts, busy=funnel.pk in busy, has_read_back_problems=funnel.pk in with_problems)
        rows.append(
            {
                "funnel": funnel,
                "state": state,
                "counted": bool(counts),
                "arrived": counts.get("arrived", days[-1]),
                "delivered": counts.get("delivered"),
                "queued": counts.get("queued"),
                "lost": counts.get("lost"),
                "rest": _rest(funnel, counts, linked=sees_records),
                "queued_earlier": earlier[funnel.pk],
                "queue": list_address("reliability_queueentry", **chosen) if sees_queue else "",
                "report": list_address("reliability_dailyreport", day=funnel.day(), **chosen) if sees_reports else "",
                "days": ", ".join(map(str, days)),
                "spark": _spark(days),
                "next_slot": next_slot(getattr(funnel, "schedule", None)),
            }
        )
    return rows


def _state(funnel: Funnel, counts: Counts, *, busy: bool, has_read_back_problems: bool) -> str:
    """A funnel whose results are wrong is not shown green."""
    if not funnel.paused and counts.get("lost"):
        return badge(_("Does not balance"), "bad")
    return funnel_overview.state(funnel, busy=busy, has_read_back_problems=has_read_back_problems)


def _rest(funnel: Funnel, counts: Counts, *, linked: bool) -> list[dict[str, Any]]:
    """The outcomes that have no column. With those that have one, they add up to what arrived."""
    today = {"day": funnel.day(), "funnel__id__exact": funnel.pk}
    return [
        {
            "name": name,
            "label": LINES[name],
            "count": counts[name],
            "records": list_address("funnels_record", line=name, **today) if linked else "",
        }
        for name in OTHER_OUTCOMES
        if counts.get(name)
    ]


def _queued_on_earlier_days(funnels: list[Funnel]) -> Counter[int]:
    today = {each.pk: each.day() for each in funnels}
    by_day = QueueEntry.objects.open().filter(funnel__in=funnels).values_list("funnel", "record__day")
    earlier: Counter[int] = Counter()
    for funnel_id, day, count in by_day.annotate(Count("record", distinct=True)).order_by():
        if day != today[funnel_id]:
            earlier[funnel_id] += count
    return earlier


def _spark(counts: list[int]) -> str:
    """An SVG path with a bar for each day."""
    top = max(counts) or 1
    heights = (1 + round(count / top * (SPARK_HEIGHT - 1)) for count in counts)
    return "".join(f"M{day * SPARK_STEP} {SPARK_HEIGHT}v-{height}h6v{height}z" for day, height in enumerate(heights))
