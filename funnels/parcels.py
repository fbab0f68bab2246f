"""Packets in memory while a run works on them, and what can become of each."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate
from typing import NamedTuple

from django.db.models import QuerySet

from funnels import queries, shared_fields, trail_queries
from funnels.identity import rank
from funnels.models import Packet, Permit, Processor, Reason, Record, Replay, Run
from funnels.packets import by_id
from funnels.shared_fields import Base
from processors.contract import Item, Outcome
from processors.failures import Failure
from processors.paths import Data
from storage import sql
from storage.text import loads

ERRORS_KEPT = 20
# A batch's data, as JSON, is no longer than this, unless it is one packet's. In memory it takes up to ten times more.
BATCH_SIZE = 4 * 1024 * 1024
# Packets of up to this size are loaded without adding up, since even the longest batch of them stays within that.
SMALL = 2048
# Most packets have the defaults in these columns, which would take as long to fetch as all the rest.
_HISTORY = [
    "permit", "rush", "rush_until", "attempts", "interruptions", "errors", "refused_at", "limited_since", "bundle",
    "branch", "children", "removed_part", "direct",
]  # fmt: skip


class Replaying(NamedTuple):
    """What a packet needs to know of its replay."""

    id: int
    first_id: int
    resend: Collection[int]

    def repeats(self, step_id: int, made_in: int | None) -> bool:
        """Whether it is to make again a send of that step. `made_in` is the replay that made it, if any did."""
        return step_id in self.resend and (made_in or 0) < self.first_id


class Child(NamedTuple):
    """A new packet, but for its permission. Its data is `data`, as JSON text, or else that of `holder_id`."""

    record_id: int
    parent_id: int | None
    processor_id: int
    part: str
    data: str | None
    holder_id: int | None
    base_id: int | None
    size: int


@dataclass(slots=True)
class Parcel:
    """The fields after `item` are the packet's columns of the same names, but for the last four."""

    id: int
    record_id: int
    item: Item
    created_at: datetime
    sweeping: bool = False
    holder_id: int | None = None
    part: str = ""
    size: int = 0
    base: Base | None = None
    permit: int = Permit.RELEASED.value
    rush: bool = False
    rush_until: datetime | None = None
    attempts: int = 0
    interruptions: int = 0
    errors: list[Data] | None = None
    refused_at: datetime | None = None
    limited_since: datetime | None = None
    bundle: str = ""
    branch: str = ""
    children: int = 0
    removed_part: str = ""
    direct: bool = False
    replay: Replaying | None = None
    # In a replay: the packet by which the record has passed this step before. See `funnels.replaying`.
    earlier: trail_queries.TrailStop | None = None
    # Set while the packet has no row yet. It is then written once, by the transaction that finishes it.
    unwritten: Child | None = None
    # It is marked as running, and the lock has been given up since.
    is_taken: bool = False

    @property
    def record_key(self) -> str:
        """Its key, without what a split has added."""
        return self.item.key.removesuffix(self.part)

    def errors_with(self, failure: Failure, at: datetime) -> list[Data]:
        error = {"at": at.isoformat(), "failure": failure.cls, "error": failure.message}
        return [*(self.errors or []), error][-ERRORS_KEPT:]


@dataclass(slots=True)
class Sent(Outcome):
    """An effect that is done, by this run or, if `repeat`, by an earlier one."""

    remote_id: str = ""
    repeat: bool = False
    # The receiver has a newer revision, so this one was not sent.
    superseded: bool = False


@dataclass(slots=True)
class Gathered(Outcome):
    """It has become a part of another packet, and has no children of its own."""

    delivered: bool = False


class Wait(Exception):
    """Park the packet until then. No attempt is spent."""

    def __init__(self, until: datetime, reason: Reason) -> None:
        self.until, self.reason = until, reason


# None: the packet was not tried, and goes back to waiting.
Result = Outcome | Failure | Wait | None


def item_of(
    data: Data, meta: Data | None, key: str, revision: int, day: str, order: str, marks: Data | None = None
) -> Item:
    return Item(data, {"date": day, **(meta or {}), "key": key, "revision": revision}, order, marks)


def item_of_record(record: Record, data: Data, part: str = "") -> Item:
    order = rank(record.version, record.pk, record.marks)
    return item_of(data, record.meta, record.key + part, record.revision, record.day.isoformat(), order, record.marks)


def load(chosen: QuerySet[Packet], limit: int | None = None) -> list[Parcel]:
    """Packets with their data, in the order of `chosen`."""
    return with_ids(list(chosen.values_list("pk", flat=True)[:limit]))


def load_ready(processor: Processor, caller: int | None, limit: int, *, any_size: bool = False) -> list[Parcel]:
    """The oldest packets that a run may take."""
    rows = queries.oldest_ready_packets(processor.pk, caller, limit, largest=SMALL)
    if all(row.size <= SMALL for row in rows):
        return _from_rows(rows)
    if not any_size:
        totals = list(accumulate(row.size for row in rows))
        rows = rows[: max(bisect_right(totals, BATCH_SIZE), 1)]
    large = {row.id: row for row in queries.packets_by_id([row.id for row in rows if row.size > SMALL])}
    return _from_rows([large.get(row.id, row) for row in rows])


def in_batches(sizes: Mapping[int, int], most: int | None = None) -> Iterator[list[int]]:
    """`sizes` is by id. Each batch of ids adds up to `most`, or to as much data as may be loaded at once."""
    most = most or BATCH_SIZE
    batch: list[int] = []
    total = 0
    for pk, size in sizes.items():
        if batch and total + size > most:
            yield batch
            batch, total = [], 0
        batch.append(pk)
        total += size
    if batch:
        yield batch


def with_ids(ids: Sequence[int]) -> list[Parcel]:
    found = {parcel.id: parcel for parcel in _from_rows(queries.packets_by_id(ids))}
    return [found[pk] for pk in ids if pk in found]


def one_by_one(sizes: Mapping[int, int]) -> Iterator[Parcel]:
    for ids in in_batches(sizes):
        yield from with_ids(ids)


def refresh_permissions(run: Run, batch: Sequence[Parcel]) -> None:
    """A Cancel or an edit may have changed them while the run was working on the batch."""
    stored = queries.permissions_in_run(run)
    for parcel in batch:
        parcel.permit, parcel.sweeping = stored[parcel.id]


def _from_rows(rows: Sequence[queries.PacketRow]) -> list[Parcel]:
    parcels, with_history = [], {}
    bases = shared_fields.load({row.base_id for row in rows if row.base_id})
    replays = _replays({row.replay_id for row in rows if row.replay_id})
    for row in rows:
        meta = loads(row.meta) if row.meta else None
        marks = loads(row.marks) if row.marks else None
        base = bases[row.base_id] if row.base_id else None
        data = {**base.data, **loads(row.data or "{}")} if base else loads(row.data or "{}")
        order = rank(row.version, row.record_id, marks)
        item = item_of(data, meta, row.key + row.part, row.revision, row.day, order, marks)
        arrived, sweeping = sql.instant(row.created_at), bool(row.sweeping)
        parcel = Parcel(row.id, row.record_id, item, arrived, sweeping, row.holder_id, row.part, row.size, base)
        if row.replay_id:
            parcel.replay = replays.get(row.replay_id) or Replaying(row.replay_id, row.replay_id, ())
        if row.has_history:
            with_history[row.id] = parcel
        parcels.append(parcel)
    if with_history:
        _load_history(with_history)
    return parcels


def _load_history(parcels: Mapping[int, Parcel]) -> None:
    for history in by_id(parcels).values("id", *_HISTORY):
        for name in _HISTORY:
            setattr(parcels[history["id"]], name, history[name])


def _replays(ids: Collection[int]) -> dict[int, Replaying]:
    rows = Replay.objects.filter(pk__in=ids).values_list("pk", "first_id", "resend") if ids else []
    return {pk: Replaying(pk, first_id or pk, resend) for pk, first_id, resend in rows}
