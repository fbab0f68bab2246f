"""What each record left at its destinations, and with what amount."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

from django.db.models import Exists, OuterRef, Q

from funnels import amounts, parts, shared_fields
from funnels.models import Branch, Funnel, Packet, Processor, Record
from funnels.packets import Packets
from processors import paths
from processors.contract import Effect, Send, Upsert
from reliability.models import IdempotencyKey, QueueEntry
from storage import bulk
from storage.text import digest, dumps, loads

# The step passed it on to its receiver.
SENT = "sent"
# It counts as delivered, but another record stands for it at the receiver, or a replay has removed the part.
REPEAT = "repeat"
# Read-back found that the receiver does not have it as sent.
ASTRAY = "astray"
# The step is a split, and this revision no longer has the part.
REMOVED = "removed"


class Trace(NamedTuple):
    """Parts are named by their hashes, since this outlives `forget`."""

    step_id: int
    what: str
    # The part and those that it was split from. Empty for a whole record.
    parts: list[str]
    # The part whose amount it carries. Empty for the record's own.
    owner: str
    amount: str
    uncorrected: str

    @property
    def part(self) -> str:
        return self.parts[0] if self.parts else ""


def of_records(funnel: Funnel, ids: Collection[int]) -> dict[int, list[Trace]]:
    """By record id. Read from their packets, or from what retention kept of those."""
    found: dict[int, list[Trace]] = defaultdict(list)
    chosen = bulk.among(ids)
    for pk, kept in Record.objects.filter(pk__in=chosen).exclude(traces=None).values_list("pk", "traces"):
        found[pk] = [Trace(*each) for each in kept]

    steps = {step.pk: step for step in funnel.processors.all()}
    outside_receivers = {pk for pk, step in steps.items() if step.is_a(Effect)}
    upserts = [pk for pk, step in steps.items() if step.is_a(Upsert)]
    trail = Packet.objects.filter(record_id__in=chosen)
    leaves_a_trace = Q(delivered=True) | Q(branch=Branch.REMOVED) | (Q(processor_id__in=upserts) & ~Q(remote_id=""))
    columns: list[Any] = ["record_id", "pk", "processor_id", "part", "delivered", "branch", "replay_id"]
    columns.append(bulk.raw("record__amount"))
    rows: list[Any] = list(trail.filter(leaves_a_trace).order_by("run_id", "pk").values_list(*columns))
    entries = QueueEntry.objects.filter(record_id__in=chosen)
    accepted = set(entries.filter(status=QueueEntry.Status.ACCEPTED).values_list("packet_id", flat=True))
    repeated = repeats(steps.values(), trail)
    split_records = {record_id for record_id, _pk, _step_id, part, *_rest in rows if part}
    record_amounts = _Amounts(funnel, list(entries.exclude(amount="")), split_records)

    # By record id, step id and part.
    distinct: dict[tuple[int, int, str], Trace] = {}
    # For each of those, its packet's id and its replay's.
    origins: dict[tuple[int, int, str], tuple[int, int | None]] = {}
    # By record id and part, the packet by which a replay last removed it.
    removals: dict[tuple[int, str], int] = {}
    for record_id, pk, step_id, part, delivered, branch, replay_id, arrived in rows:
        if branch == Branch.REMOVED and pk in accepted:
            continue
        if delivered:
            what = REPEAT if pk in repeated else SENT
        elif branch == Branch.REMOVED:
            what = REMOVED
        else:
            what = ASTRAY
        # Of two paths to a step, an outside receiver gets the first, and a table keeps the last.
        place = record_id, step_id, part
        if place in distinct and distinct[place].what != REPEAT and step_id in outside_receivers:
            is_rewritten = step_id in upserts and what != REPEAT and replay_id != origins[place][1]
            if not is_rewritten:
                continue
        hashes = [digest(each) for each in parts.wholes(part)] if part else []
        distinct[place] = Trace(step_id, what, hashes, *record_amounts.at(pk, arrived))
        origins[place] = pk, replay_id
        if what == REMOVED and replay_id:
            removals[record_id, hashes[0]] = pk
    for place, trace in distinct.items():
        record_id, pk = place[0], origins[place][0]
        is_gone = removals and any(removals.get((record_id, whole), 0) > pk for whole in trace.parts)
        if is_gone and trace.what == SENT and steps[trace.step_id].traits.keeps_keys:
            trace = trace._replace(what=REPEAT)
        found[record_id].append(trace)
    return found


def keep(ids: Collection[int]) -> None:
    """Call this just before these records' packets are deleted."""
    records = Record.objects.filter(pk__in=bulk.among(ids))
    for funnel in Funnel.objects.filter(pk__in=records.values("funnel_id")):
        own = list(records.filter(funnel=funnel).values_list("pk", flat=True))
        found = of_records(funnel, own)
        bulk.update(Record, ["traces"], [(dumps([list(each) for each in found[pk]]), pk) for pk in own])


def repeats(steps: Collection[Processor], trail: Packets) -> dict[int, int]:
    """By packet id, the record of each delivered packet of `trail` for which another record stands at the receiver."""
    line = IdempotencyKey.objects.filter(record_id=OuterRef("record_id"), packet_id=OuterRef("pk"))
    without_line = trail.filter(delivered=True).exclude(Exists(line))
    found: dict[int, int] = {}
    sends = [step.pk for step in steps if step.is_a(Send) and not step.is_report]
    if sends:
        # One that the ledger stopped has a note which says so.
        found.update(without_line.filter(processor_id__in=sends).exclude(note="").values_list("pk", "record_id"))
    for step in [step for step in steps if step.is_a(Upsert)]:
        # A step may have a key of its own, such as a contact's phone, which different records share.
        written = without_line.filter(processor=step).exclude(remote_id="")
        rows = list(written.values_list("pk", "record_id", "record__key_hash", "part", "remote_id"))
        if not rows:
            continue
        remote_ids = {remote_id for *_rest, remote_id in rows}
        lines = step.keys.filter(state=IdempotencyKey.State.DONE, remote_id__in=bulk.among(remote_ids))
        holders = {remote_id: key for remote_id, *key in lines.values_list("remote_id", "record__key_hash", "part")}
        for pk, record_id, *key, remote_id in rows:
            if holders.get(remote_id, key) != key:
                found[pk] = record_id
    return found


class _Amounts:
    """Follows a record's amount down its packets. Only a correction or a split changes it."""

    def __init__(self, funnel: Funnel, corrections: list[QueueEntry], split_records: set[int]) -> None:
        self.field = funnel.amount_field
        self.corrections = {entry.packet_id: entry for entry in corrections}
        ids = {entry.record_id for entry in corrections} | (split_records if self.field else set())
        rows = Packet.objects.filter(record_id__in=bulk.among(ids)).annotate(text=bulk.raw("data"))
        columns = ["id", "record_id", "parent_id", "holder_id", "base_id", "part", "text"]
        self.packets: dict[int, Any] = {row.id: row for row in rows.values_list(*columns, named=True)}
        self.bodies = dict(Record.objects.filter(pk__in=bulk.among(ids)).values_list("pk", bulk.raw("body")))
        self.bases = shared_fields.load({row.base_id for row in self.packets.values() if row.base_id})
        self.at_split: dict[int, Any] = {}

    def at(self, packet_id: int, arrived: str) -> tuple[str, str, str]:
        """A trace's `owner`, `amount` and `uncorrected`."""
        packet: Any = self.packets.get(packet_id)
        child_id = None
        owner, corrected = "", None
        while packet:
            entry, parent = self.corrections.get(packet.id), self.packets.get(packet.parent_id)
            applies = entry and (child_id is None or child_id > entry.amount_after)
            if entry and applies and corrected is None:
                owner, corrected = packet.part, entry.amount
            if parent and parent.part != packet.part and self._has_own_amount(packet, parent):
                owner = owner or packet.part
                own = amounts.as_decimal(amounts.read(self.field, self._input(packet)))
                arrived = entry.amount_before if entry else own
                break
            packet, child_id = parent, packet.id
        return digest(owner) if owner else "", corrected or arrived, arrived

    def _has_own_amount(self, part: Any, split: Any) -> bool:
        if split.id not in self.at_split:
            self.at_split[split.id] = paths.find(self._input(split), self.field)
        value = paths.find(self._input(part), self.field)
        return not paths.is_blank(value) and value != self.at_split[split.id]

    def _input(self, packet: Any) -> Any:
        holder = self.packets.get(packet.holder_id)
        data = loads(packet.text or (holder.text if holder else self.bodies[packet.record_id]) or "{}")
        return self.bases[packet.base_id].data | data if packet.base_id else data
