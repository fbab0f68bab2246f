"""Packets in memory while a run works on them, and what can become of each."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import BigIntegerField, Case, F, QuerySet, TextField, When
from django.db.models.functions import Coalesce

from funnels.identity import rank
from funnels.models import Packet, Reason
from processors.contract import Item, Outcome
from processors.failures import Failure
from processors.paths import Data

ERRORS_KEPT = 20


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


_COLUMNS = Parcel.__slots__[3:]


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


def input_text() -> Coalesce:
    """A packet's data as it reached the step, as stored text."""
    return Coalesce("data", "holder__data", "record__body", output_field=TextField())


def load(packets: QuerySet[Packet], limit: int | None = None) -> list[Parcel]:
    """`packets` with their data, in one query."""
    record = ("record__meta", "record__key", "record__revision", "record__day", "record__version")
    rows: Any = packets.values_list("id", "record_id", input_text(), _own_holder(), *record, *_COLUMNS)
    parcels = []
    for packet_id, record_id, text, holder_id, meta, key, revision, day, version, *columns in rows[:limit]:
        item = item_of(json.loads(text or "{}"), meta, key, revision, day.isoformat(), rank(version, record_id))
        parcel = Parcel(packet_id, record_id, item, *columns)
        parcel.holder_id = holder_id
        item.meta["key"] += parcel.part
        parcels.append(parcel)
    return parcels


def _own_holder() -> Any:
    """The packet that holds this one's data, which may be itself."""
    return Case(When(data__isnull=False, then=F("id")), default=F("holder_id"), output_field=BigIntegerField())
