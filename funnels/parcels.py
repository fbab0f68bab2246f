"""Packets in memory while a run works on them, and what can become of each."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import QuerySet

from funnels.identity import rank
from funnels.models import Packet, Processor, Reason
from funnels.packets import READY, by_id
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
        p.rush OR p.attempts + p.interruptions + p.children > 0 OR p.bundle || p.branch <> ''
            OR p.errors IS NOT NULL OR coalesce(p.refused_at, p.limited_since) IS NOT NULL
    FROM funnels_packet p JOIN funnels_record r ON r.id = p.record_id
    WHERE {}
"""
_HISTORY = "rush attempts interruptions errors refused_at limited_since bundle branch children"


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
    parcels, with_history = [], {}
    for row in sql.rows(_SELECT.format(condition), *values):
        pk, record_id, text, meta, key, revision, day, version, created_at, sweeping, holder_id, part, has_history = row
        item = item_of(loads(text or "{}"), meta and loads(meta), key + part, revision, day, rank(version, record_id))
        parcels.append(Parcel(pk, record_id, item, sql.instant(created_at), bool(sweeping), holder_id, part))
        if has_history:
            with_history[pk] = parcels[-1]
    # Most packets have none, and their columns would take as long to fetch as all the rest.
    for pk, *history in by_id(with_history).values_list("pk", *_HISTORY.split()) if with_history else []:
        for name, value in zip(_HISTORY.split(), history, strict=True):
            setattr(with_history[pk], name, value)
    return parcels
