"""What work costs, and the daily budget."""

from datetime import date, datetime, timedelta
from decimal import Decimal

from django.db.models import F, Q, Sum

from funnels.models import DayTotal, Funnel, Reach, Run, Trigger
from processors import zones

PASSES_AVERAGED = 20


def spend(funnel: Funnel, tokens: int) -> None:
    """Call this while holding the funnel's lock."""
    if tokens:
        total, _created = DayTotal.objects.get_or_create(funnel=funnel, day=funnel.day())
        DayTotal.objects.filter(pk=total.pk).update(tokens=F("tokens") + tokens)


def spent(funnel: Funnel, day: date | None = None) -> int:
    """On `day`, or ever."""
    totals = funnel.totals.filter(day=day) if day else funnel.totals.all()
    return int(totals.aggregate(total=Sum("tokens"))["total"] or 0)


def left_today(funnel: Funnel) -> int | None:
    return None if funnel.daily_budget is None else funnel.daily_budget - spent(funnel, funnel.day())


def renewal(funnel: Funnel) -> datetime:
    return zones.midnight(funnel.day() + timedelta(days=1), funnel.zone)


def price(funnel: Funnel, tokens: int) -> Decimal:
    return round(Decimal(funnel.token_price) * tokens / 1000, 2)


def of_pass(run: Run) -> int:
    return int(Run.objects.filter(pass_id=run.pass_id).aggregate(total=Sum("tokens"))["total"] or 0)


def average_pass(funnel: Funnel) -> int | None:
    """The tokens of a full pass, one that a slot or a whole-funnel run started. None before the first."""
    starts = funnel.runs.filter(Q(trigger=Trigger.SCHEDULE) | Q(trigger=Trigger.MANUAL, reach=Reach.WHOLE))
    recent = starts.exclude(finished_at=None).order_by("-finished_at").values_list("pass_id", flat=True)
    passes = list(dict.fromkeys(recent[: PASSES_AVERAGED * 5]))[:PASSES_AVERAGED]
    total = Run.objects.filter(pass_id__in=passes).aggregate(total=Sum("tokens"))["total"]
    return round(total / len(passes)) if passes else None
