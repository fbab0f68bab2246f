"""Packets in memory while a run works on them, and what can become of each."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import QuerySet

from funnels.identity import rank
from funnels.models import Packet, Processor, Reason
from funnels.packets import READY
from processors.contract import Item, Outcome
from processors.failures import Failure
from processors.paths import Data
from storage import bulk, sql
from storage.text import loads

ERRORS_KEPT = 20
# The casts spare the driver a conversion in Python for each value.
_SELECT = """
    SELECT p.id, p.record_id,
        coalesce(p.data, (SELECT data FROM funnels_packet WHERE id = p.holder_id), r.body),
        r.meta, r."key", r.revision, CAST(r.day AS text), r.version,
        CAST(p.created_at AS text), CAST(p.sweeping AS integer),
        CASE WHEN p.data IS NULL THEN p.holder_id ELSE p.id END, p.part,
        CAST(p.rush AS integer), p.attempts, p.interruptions, p.errors,
        CAST(p.refused_at AS text), CAST(p.limited_since AS text), p.bundle, p.branch, p.children
    FROM funnels_packet p JOIN funnels_record r ON r.id = p.record_id
    WHERE {}
"""


@dataclass(slots=True)
class Parcel:
    """The fields after `item` are the packet's columns of the same names."""

    id: int
    record_id: int
    item: Item
    created_at: datetime
    sweeping: bool = False
    holder_id: int | None = None
    part: str = ""
    rush: bool = False
    attempts: int = 0
    interruptions: int = 0
    errors: list[Data] | None = None
    refused_at: datetime | None = None
    limited_since: datetime | None = None
    bundle: str = ""
    branch: str = ""
    children: int = 0

    def errors_with(self, failure: Failure, at: datetime) -> list[Data]:
        error = {"at": at.isoformat(), "failure": failure.cls, "error": failure.message}
        return [*(self.errors or []), error][-ERRORS_KEPT:]


@dataclass(slots=True)
class Sent(Outcome):
    """An effect that is done, by this run or, if `repeat`, by an earlier one."""

    remote_id: str = ""
    repeat: bool = False


class Wait(Exception):
    """Park the packet until then. No attempt is spent."""

    def __init__(self, until: datetime, reason: Reason) -> None:
        self.until, self.reason = until, reason


# None: the packet was not tried, and goes back to waiting.
Result = Outcome | Failure | Wait | None


def item_of(data: Data, meta: Data | None, key: str, revision: int, day: str, order: str) -> Item:
    return Item(data, {"date": day, **(meta or {}), "key": key, "revision": revision}, order)


def load(chosen: QuerySet[Packet], limit: int | None = None) -> list[Parcel]:
    """Packets with their data, in the order of `chosen`."""
    ids = list(chosen.values_list("pk", flat=True)[:limit])
    members = bulk.among(ids)
    found = {parcel.id: parcel for parcel in _select(f"p.id IN ({members.sql})", *members.params)}
    return [found[pk] for pk in ids if pk in found]


def load_ready(processor: Processor, caller: int | None, limit: int) -> list[Parcel]:
    """The oldest packets that a run may take."""
    sql.prefer_index_order()
    owner = "caller IS NULL" if caller is None else f"caller = {caller:d}"
    return _select(f"processor_id = %s AND {READY} AND {owner} ORDER BY permit, p.id LIMIT %s", processor.pk, limit)


def _select(condition: str, *values: Any) -> list[Parcel]:
    parcels = []
    for row in sql.rows(_SELECT.format(condition), *values):
        pk, record_id, text, meta, key, revision, day, version, created_at, sweeping, holder_id, part = row[:12]
        item = item_of(loads(text or "{}"), meta and loads(meta), key + part, revision, day, rank(version, record_id))
        parcel = Parcel(pk, record_id, item, sql.instant(created_at), bool(sweeping), holder_id, part)
        # Most packets have no history.
        if any(row[12:]):
            rush, parcel.attempts, parcel.interruptions, errors, refused_at, limited_since = row[12:18]
            parcel.bundle, parcel.branch, parcel.children = row[18:]
            parcel.rush, parcel.errors = bool(rush), errors and loads(errors)
            parcel.refused_at, parcel.limited_since = sql.instant(refused_at), sql.instant(limited_since)
        parcels.append(parcel)
    return parcels
