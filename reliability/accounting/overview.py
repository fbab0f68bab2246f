"""Figures for all funnels at once, in a fixed number of queries."""

from collections import defaultdict
from datetime import date, timedelta
from itertools import accumulate
from typing import Any

from django.core.cache import cache
from django.db.models import Count, Q, QuerySet

from funnels.models import NEEDING_A_PERSON, DayTotal, Funnel, Packet, Processor, Record, State
from reliability.accounting.large_days import AT_ONCE
from reliability.accounting.outcomes import with_outcome
from reliability.accounting.reconciliation import OUTCOMES
from storage.locks import snapshot

DAYS = 14
KEEP_SECONDS = 60


def awaiting_approval() -> QuerySet[Packet]:
    # Naming the processors lets the database use its index.
    steps = Processor.objects.present().filter(funnel__archived=False).values("pk")
    return Packet.objects.filter(processor__in=steps, state=State.WAITING, permit__in=NEEDING_A_PERSON)


def arrivals(funnels: list[Funnel]) -> dict[int, list[int]]:
    """By funnel, for each of its last days, ending with today. Duplicates are left out."""
    days = {each.pk: [each.day() - timedelta(back) for back in reversed(range(DAYS))] for each in funnels}
    totals = DayTotal.objects.filter(funnel__in=funnels, day__in={day for each in days.values() for day in each})
    rows = totals.values_list("funnel", "day", "received", "duplicates")
    arrived = {(pk, day): received - duplicates for pk, day, received, duplicates in rows}
    return {pk: [arrived.get((pk, day), 0) for day in each] for pk, each in days.items()}


def quick_to_count(funnels: list[Funnel], arrived: dict[int, list[int]]) -> list[Funnel]:
    """The quietest funnels, as many as can be counted at once."""
    quietest = sorted(funnels, key=lambda each: arrived[each.pk][-1])
    totals = accumulate(arrived[each.pk][-1] for each in quietest)
    return [funnel for funnel, total in zip(quietest, totals, strict=True) if total <= AT_ONCE]


def outcomes_today(funnels: list[Funnel]) -> dict[int, dict[str, int]]:
    """By funnel, what has arrived and each of its outcomes, as reconciliation counts them. They add up."""
    by_day: dict[date, list[int]] = defaultdict(list)
    for funnel in funnels:
        by_day[funnel.day()].append(funnel.pk)
    today = Q(pk__in=[])
    for day, ids in by_day.items():
        today |= Q(day=day, funnel__in=ids)
    records: Any = with_outcome(Record.objects.filter(today, members=None))
    counts = {each.pk: dict.fromkeys(["arrived", *OUTCOMES], 0) for each in funnels}
    with snapshot():
        for total in DayTotal.objects.filter(today):
            counts[total.funnel_id]["arrived"] = total.received - total.duplicates
        for funnel_id, outcome, count in records.values_list("funnel", "result").annotate(Count("pk")):
            counts[funnel_id][outcome] = count
    for each in counts.values():
        # A record that is gone altogether is lost too.
        each["lost"] += each["arrived"] - sum(each[name] for name in OUTCOMES)
    return counts


def outcomes_lately(funnel: Funnel) -> dict[str, int]:
    """Today's counts, at most a minute old."""
    name = f"outcomes:{funnel.pk}:{funnel.day()}"
    return cache.get_or_set(name, lambda: outcomes_today([funnel])[funnel.pk], KEEP_SECONDS) or {}
