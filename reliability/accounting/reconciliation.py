"""The daily balance. `received` comes from admission and the rest from the packets, independently."""

from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.db.models.expressions import RawSQL
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from funnels.amounts import as_decimal
from funnels.models import DayTotal, Funnel, Packet, Record
from reliability.accounting import destinations
from reliability.accounting.outcomes import with_outcome
from reliability.models import DailyReport, IdempotencyKey
from storage import bulk
from storage.locks import snapshot

LINES = {
    "received": gettext_lazy("Received"),
    "duplicates": gettext_lazy("Duplicates"),
    "delivered": gettext_lazy("Delivered"),
    "filtered": gettext_lazy("Filtered"),
    "in_flight": gettext_lazy("In flight"),
    "queued": gettext_lazy("Queued"),
    "diverted": gettext_lazy("Diverted"),
    "dismissed": gettext_lazy("Dismissed"),
    "lost": gettext_lazy("Lost"),
}
OUTCOMES = [name for name in LINES if name not in ("received", "duplicates")]
# These are shown even when they are zero.
MAIN_OUTCOMES = ["delivered", "queued"]
OTHER_OUTCOMES = [name for name in OUTCOMES if name not in MAIN_OUTCOMES]
RECHECK_AFTER = timedelta(minutes=15)


@dataclass
class Balance:
    day: date
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(LINES, 0))
    amounts: dict[str, Decimal] = field(default_factory=lambda: dict.fromkeys(LINES, Decimal()))
    # One for each step that delivered something.
    destinations: list[dict[str, Any]] = field(default_factory=list)
    # {"key", "problem"}
    problems: list[dict[str, str]] = field(default_factory=list)
    # When it was counted, if it comes from a stored report that may have been overtaken.
    as_of: datetime | None = None

    @property
    def arrived(self) -> int:
        return self.counts["received"] - self.counts["duplicates"]

    def as_json(self) -> dict[str, Any]:
        amounts = {name: as_decimal(amount) for name, amount in self.amounts.items()}
        return {
            "date": self.day.isoformat(),
            "counts": self.counts,
            "amounts": amounts,
            "destinations": destinations.as_json(self.destinations),
            "problems": self.problems,
        }

    @classmethod
    def of(cls, report: DailyReport) -> "Balance":
        amounts = {name: Decimal(amount) for name, amount in report.amounts.items()}
        as_of = None if report.final or report.pruned else report.checked_at
        return cls(report.day, report.counts, amounts, report.destinations, report.problems, as_of)


def balance(funnel: Funnel, day: date) -> Balance:
    records = Record.objects.filter(funnel=funnel, day=day, members=None)
    stored = funnel.reports.filter(day=day).first()
    if stored and stored.pruned:
        with snapshot():
            return replace(Balance.of(stored), destinations=_destinations(funnel, day, stored))
    result = Balance(day)
    with snapshot():
        total = funnel.totals.filter(day=day).first() or DayTotal()
        rows: Any = with_outcome(records).values_list("pk", "result", bulk.raw("amount"))
        lost = []
        for record_id, outcome, amount in rows.iterator(10_000):
            result.counts[outcome] += 1
            result.amounts[outcome] += Decimal(amount)
            if outcome == "lost":
                lost.append(record_id)
        result.destinations = _destinations(funnel, day, stored)
        keys = records.filter(pk__in=bulk.among(lost)).order_by("pk").values_list("key", flat=True)
        result.problems = [{"key": key, "problem": _("lost: a packet of this record is missing")} for key in keys]
    result.counts |= {"received": total.received, "duplicates": total.duplicates}
    result.amounts |= {"received": total.received_amount, "duplicates": total.duplicates_amount}
    _count_missing_records(funnel, result)
    return result


def store(funnel: Funnel, day: date) -> DailyReport:
    result = balance(funnel, day)
    unfinished = result.counts["in_flight"] + result.counts["queued"]
    with transaction.atomic():
        report, _created = DailyReport.objects.update_or_create(
            funnel=funnel,
            day=day,
            defaults={
                "counts": result.counts,
                "amounts": result.as_json()["amounts"],
                "destinations": result.destinations,
                "problems": result.problems,
                "balanced": not result.problems,
                "final": not (unfinished or result.problems) and day < funnel.day(),
                "checked_at": timezone.now(),
            },
        )
    return report


def refresh(funnel: Funnel, day: date) -> Balance:
    """The balance as it stands now. If anything arrived on that day, its stored report is brought up to date."""
    if funnel.totals.filter(day=day, received__gt=0).exists():
        return Balance.of(store(funnel, day))
    return balance(funnel, day)


def reopen(record_ids: QuerySet[Any, Any] | RawSQL) -> None:
    """These records are on the move again, so their days' reports are no longer final."""
    records = Record.objects.filter(pk__in=record_ids)
    for funnel_id, day in set(records.values_list("funnel_id", "day").distinct()):
        DailyReport.objects.filter(funnel_id=funnel_id, day=day, pruned=False).update(final=False)
    if wholes := list(records.exclude(members=None).values_list("pk", flat=True)):
        reopen(Packet.objects.filter(whole_id__in=bulk.among(wholes)).values("record_id"))


def store_past_days(funnel: Funnel) -> None:
    """Every day that has ended and is not final yet, and those whose keys such a day has revised."""
    final = funnel.reports.filter(final=True).values("day")
    past = funnel.totals.filter(day__lt=funnel.day(), received__gt=0).values_list("day", flat=True)
    days = list(past.exclude(day__in=final))
    revised = list(past.filter(day__in=destinations.days_revised(funnel, days)).exclude(day__in=days))
    # The revised first: once the others are final, nothing would lead to them again.
    for day in [*revised, *days]:
        store(funnel, day)


def recheck(reports: QuerySet[DailyReport]) -> None:
    """Store those again that have not been checked for a while."""
    for report in reports.filter(checked_at__lte=timezone.now() - RECHECK_AFTER).select_related("funnel"):
        store(report.funnel, report.day)


def _destinations(funnel: Funnel, day: date, stored: DailyReport | None) -> list[destinations.Figures]:
    records = Record.objects.filter(funnel=funnel, day=day)
    # A day's report is always stored before any of its records is emptied.
    some_emptied = stored is not None and (stored.pruned or records.exclude(outcome="").exists())
    if stored and some_emptied:
        # Only the report still knows of records that 0.1.0 emptied, or whose hashes have gone too.
        without_traces = records.exclude(outcome="").filter(traces=None).exists()
        if without_traces or (stored.pruned and records.count() < Balance.of(stored).arrived):
            return list(stored.destinations)
    return destinations.of_day(funnel, day, some_emptied=some_emptied)


def _count_missing_records(funnel: Funnel, result: Balance) -> None:
    others = [name for name in LINES if name != "received"]
    count = result.counts["received"] - sum(result.counts[name] for name in others)
    amount = result.amounts["received"] - sum(result.amounts[name] for name in others)
    if count or amount:
        result.counts["lost"] += count
        result.amounts["lost"] += amount
        keys = _keys_of_missing_records(funnel, result.day)
        result.problems += [{"key": key, "problem": _("lost: this record is missing")} for key in keys]
        if keys and len(keys) == count:
            return
        problem = _("lost: admission's totals differ from the stored records by %(count)s, and %(amount)s in amount")
        result.problems.append({"key": "", "problem": problem % {"count": count, "amount": amount}})


def _keys_of_missing_records(funnel: Funnel, day: date) -> list[str]:
    """A record that is gone may have left its key in the ledger or the queue."""
    roots = Packet.objects.filter(processor__funnel=funnel, parent_id=None)
    orphans = roots.exclude(record_id__in=Record.objects.filter(funnel=funnel).values("pk"))
    ids = [pk for pk, arrived in orphans.values_list("record_id", "created_at") if funnel.day(arrived) == day]
    lines = IdempotencyKey.objects.filter(record_id__in=bulk.among(ids)).order_by("rank")
    # A blind send's key has no rank, and ends in the revision.
    keys = {
        pk: key if rank else key.rpartition(" #")[0] for pk, key, rank in lines.values_list("record_id", "key", "rank")
    }
    keys.update(funnel.entries.filter(record_id__in=bulk.among(ids)).values_list("record_id", "key"))
    return [keys[pk] for pk in sorted(keys) if keys[pk]]
