"""What each destination should hold from one day.

A key belongs to the day of the revision that the receiver has, so a destination's days add up to all that it holds.
Most records simply count once, and are added up in SQL. Only the others are followed one by one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any, NamedTuple

from django.db.models import Count, Exists, OuterRef, QuerySet
from django.utils.translation import gettext as _

from funnels.amounts import as_decimal
from funnels.graph import Graph
from funnels.models import Funnel, Packet, Record
from reliability.accounting import traces
from reliability.accounting.traces import Trace
from storage import bulk

KEYS_AT_ONCE = 5000
# One destination's figures, as stored in a day's report.
Figures = dict[str, Any]


@dataclass
class _Sums:
    # The records that the step delivered, with their amounts as they arrived.
    count: int = 0
    amount: Decimal = Decimal()
    # Those of them of which the receiver should hold nothing.
    replaced: int = 0
    replaced_amount: Decimal = Decimal()
    # What corrections and splits add.
    corrected_amount: Decimal = Decimal()
    part_keys: int = 0
    part_amount: Decimal = Decimal()

    def as_stored(self) -> Figures:
        held = self.amount - self.replaced_amount + self.corrected_amount + self.part_amount
        sums = {**vars(self), "keys": self.count - self.replaced + self.part_keys, "held_amount": held}
        return {name: as_decimal(value) if isinstance(value, Decimal) else value for name, value in sums.items()}


class _Revision(NamedTuple):
    id: int
    day: date
    amount: Decimal
    outcome: str


def of_day(funnel: Funnel, day: date, *, some_emptied: bool) -> list[Figures]:
    """One for each step that delivered something of that day. `some_emptied`: not all its records have packets."""
    records = Record.objects.filter(funnel=funnel, day=day)
    sums: dict[int, _Sums] = defaultdict(_Sums)
    delivered = records.filter(packets__delivered=True).values_list("packets__processor_id", "amount")
    # A record that came by two paths counts once.
    for step_id, amount, count in delivered.annotate(Count("pk", distinct=True)).iterator(10_000):
        sums[step_id].count += count
        sums[step_id].amount += amount * count

    receivers = _Receivers(funnel)
    key_hashes = _keys_to_follow(funnel, day, records, some_emptied)
    for start in range(0, len(key_hashes), KEYS_AT_ONCE):
        by_key = _revisions(key_hashes[start : start + KEYS_AT_ONCE], day)
        found = traces.of_records(funnel, [each.id for revisions in by_key for each in revisions])
        for revisions in by_key:
            for revision, step_id, keys, carried in receivers.holdings(revisions, found):
                if revision.day == day:
                    _adjust(sums[step_id], revision, keys, carried)
    steps = funnel.processors.filter(pk__in=sums).values_list("pk", "name")
    return [{"processor": pk, "name": name, **sums[pk].as_stored()} for pk, name in steps]


def held(figures: Figures) -> tuple[int, Decimal]:
    """Its keys and amount. A report from 0.1.0 knows only the records that were delivered."""
    if "keys" not in figures:
        return figures["count"], Decimal(figures["amount"])
    return figures["keys"], Decimal(figures["held_amount"])


def as_json(destinations: list[Figures]) -> dict[str, dict[str, Any]]:
    """By name, which a removed step may share with its successor."""
    keys: Counter[str] = Counter()
    amounts: dict[str, Decimal] = defaultdict(Decimal)
    for figures in destinations:
        count, amount = held(figures)
        keys[figures["name"]] += count
        amounts[figures["name"]] += amount
    return {name: {"keys": keys[name], "amount": as_decimal(amount)} for name, amount in amounts.items()}


def explanation(figures: Figures) -> list[tuple[str, int | None, Decimal]]:
    """Lines of (label, count, amount) that add up to `held`. Empty if that is simply what was delivered."""
    delivered = figures["count"], Decimal(figures["amount"])
    if "keys" not in figures:
        return [(_("Counted by an earlier release: every revision, and no corrections"), *delivered)]
    changes = [
        (_("Replaced by a later revision, or a repeat"), -figures["replaced"], 0 - Decimal(figures["replaced_amount"])),
        (_("Corrections made in the queue"), None, Decimal(figures["corrected_amount"])),
        (_("Parts of split records"), figures["part_keys"], Decimal(figures["part_amount"])),
    ]
    changes = [(label, count, amount) for label, count, amount in changes if count or amount]
    return [(_("Delivered, with amounts as they arrived"), *delivered), *changes] if changes else []


def days_revised(funnel: Funnel, days: list[date]) -> set[date]:
    """The days on which other revisions of these days' keys arrived. What their receivers hold may have changed."""
    revised = Record.objects.filter(funnel=funnel, day__in=days, revision__gt=1).values("key_hash")
    return set(Record.objects.filter(key_hash__in=revised).values_list("day", flat=True).distinct())


def _keys_to_follow(funnel: Funnel, day: date, records: QuerySet[Record], some_emptied: bool) -> list[str]:
    """The hashes of the day's keys that may not simply count once, with the amount that they arrived with."""
    steps = list(funnel.processors.all())
    trail = Packet.objects.filter(record__funnel=funnel, record__day=day)
    found = set(funnel.entries.exclude(amount="").filter(record__day=day).values_list("record__key_hash", flat=True))
    repeated = bulk.among(set(traces.repeats(steps, trail).values()))
    found.update(Record.objects.filter(pk__in=repeated).values_list("key_hash", flat=True))

    revised = Record.objects.filter(funnel=funnel, day__gte=day, revision__gt=1)
    if revised.exists():
        version = OuterRef("version")
        newer = Record.objects.filter(key_hash=OuterRef("key_hash"), version__gte=version)
        newer = newer.exclude(version=version, pk__lte=OuterRef("pk"))
        found.update(records.filter(Exists(newer)).values_list("key_hash", flat=True))
    if some_emptied:
        found.update(records.exclude(outcome="").values_list("key_hash", flat=True))
    if any(step.traits.splits for step in steps):
        found.update(trail.filter(delivered=True).exclude(part="").values_list("record__key_hash", flat=True))
    return list(found)


def _revisions(key_hashes: list[str], day: date) -> list[list[_Revision]]:
    """For each key, newest first, and no further back than the day's oldest."""
    by_key = defaultdict(list)
    rows = Record.objects.filter(key_hash__in=bulk.among(key_hashes))
    for key_hash, version, *columns in rows.values_list("key_hash", "version", *_Revision._fields):
        by_key[key_hash].append((version, _Revision(*columns)))
    found = []
    for ranked in by_key.values():
        revisions = [revision for _version, revision in sorted(ranked, reverse=True)]
        while revisions[-1].day != day:
            revisions.pop()
        found.append(revisions)
    return found


def _adjust(sums: _Sums, revision: _Revision, keys: int, carried: list[Trace]) -> None:
    if revision.outcome:
        # It has no packets left, so the first count missed it.
        sums.count += 1
        sums.amount += revision.amount
    if not keys:
        sums.replaced += 1
        sums.replaced_amount += revision.amount
        return
    uncorrected = sum(Decimal(trace.uncorrected) for trace in carried)
    sums.corrected_amount += sum(Decimal(trace.amount) for trace in carried) - uncorrected
    sums.part_keys += keys - 1
    sums.part_amount += uncorrected - revision.amount


class _Receivers:
    def __init__(self, funnel: Funnel) -> None:
        graph = Graph(funnel)
        self.keyed = {step.pk for step in funnel.processors.all() if step.traits.keeps_keys}
        splits = [step for step in graph.processors.values() if step.traits.splits]
        self.below = {split.pk: [step.pk for step in graph.with_descendants([split])] for split in splits}

    def holdings(
        self, revisions: list[_Revision], found: dict[int, list[Trace]]
    ) -> Iterator[tuple[_Revision, int, int, list[Trace]]]:
        """For each of a key's revisions and each step that delivered it: the keys held, and whose amounts count."""
        # What newer revisions have written, removed and counted, as (step id, part).
        taken: set[tuple[int, str]] = set()
        removed: set[tuple[int, str]] = set()
        counted: set[tuple[int, str]] = set()
        for revision in revisions:
            by_step = defaultdict(list)
            for trace in found[revision.id]:
                if trace.what in (traces.SENT, traces.REPEAT):
                    by_step[trace.step_id].append(trace)
            for step_id, delivered in by_step.items():
                there = [
                    trace
                    for trace in delivered
                    if trace.what == traces.SENT
                    and (step_id, trace.part) not in taken
                    and not any((step_id, whole) in removed for whole in trace.parts)
                ]
                # An amount that several parts inherit counts once.
                carried = {trace.owner: trace for trace in there if (step_id, trace.owner) not in counted}
                if step_id in self.keyed:
                    counted.update((step_id, owner) for owner in carried)
                yield revision, step_id, len(there), list(carried.values())
            for trace in found[revision.id]:
                if trace.what == traces.REMOVED:
                    removed.update((pk, trace.part) for pk in self.below.get(trace.step_id, []) if pk in self.keyed)
                elif trace.step_id in self.keyed:
                    taken.add((trace.step_id, trace.part))
