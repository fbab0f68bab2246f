"""Admission: every arrival is counted, and each that is not a duplicate becomes a record with a packet."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from decimal import Decimal
from typing import NamedTuple, Protocol

from django.utils import timezone
from django.utils.translation import gettext as _

from funnels import amounts, earlier_keys, identity, misread, queries, repeats, transitions
from funnels.models import DayTotal, Packet, Processor, Record, SeenDelivery
from funnels.parcels import Parcel, item_of
from funnels.queries import Revision
from funnels.transitions import Landing
from processors.contract import Arrival
from processors.failures import Invalid
from processors.paths import Data
from storage import bulk, sql
from storage.text import as_stored, digest, dumps

RECORD_LIMIT = 1024 * 1024
# A sighting is noted this far ahead, so that a row which is seen daily is written once a month.
SIGHTING_COVERS = timedelta(days=30)


class _NewRecord(NamedTuple):
    id: int
    key: str
    key_hash: str
    content_hash: str
    revision: int
    version: str
    body: str
    meta: str | None
    amount: str
    marks: str | None


@dataclass
class Admitted:
    parcels: list[Parcel] = field(default_factory=list)
    duplicates: int = 0
    # For each arrival, its record's id; for a duplicate, that of the record which it repeats; for an echo, 0.
    record_ids: list[int] = field(default_factory=list)
    # With `more_to_come`: the arrivals that were neither counted nor stored, each with the hash of its key.
    deferred: list[tuple[str, Arrival]] = field(default_factory=list)


class Sighting(NamedTuple):
    """An arrival that has a key."""

    data: Data
    key_hash: str
    content_hash: str
    has_version: bool
    # Its key has no revision yet.
    is_new: bool


class Watcher(Protocol):
    """Has the last word on what is a duplicate, since it knows which rows are echoes of Sluice's own writes."""

    def watching(self, sightings: Mapping[int, Sighting]) -> AbstractContextManager[None]:
        """Around the other calls, which name a sighting by its index."""

    def is_duplicate(self, index: int, *, repeats_revision: bool) -> bool: ...

    def note_record(self, index: int, record_id: int) -> Data:
        """The arrival has become a record. Returns marks for it."""


def admit(
    source: Processor,
    arrivals: Sequence[Arrival],
    landing: Landing,
    *,
    lists: Sequence[int] = (),
    more_to_come: bool = False,
    watcher: Watcher | None = None,
) -> Admitted:
    """Call this while holding the funnel's lock. It makes the same number of queries for any number of arrivals.

    Where one list has a key twice, its last row is the sender's word, so an earlier row cannot undo a change.
    The arrivals are one list, unless `lists` numbers each one's. With `more_to_come` that list goes on in a later
    call, and a row that would undo a change is left to the caller.
    """
    if not arrivals:
        return Admitted()
    admission = _Admission(source, arrivals, landing, watcher)
    with watcher.watching(admission.sightings) if watcher else nullcontext():
        _sort_out(admission, lists, more_to_come)
    admission.write()
    return admission.admitted


def _sort_out(admission: "_Admission", lists: Sequence[int], more_to_come: bool) -> None:
    """Each arrival becomes a record, counts as a duplicate, or is deferred."""
    listed_keys = list(zip(lists, admission.hashes, strict=True)) if lists else admission.hashes
    last_row = {key: index for index, key in enumerate(listed_keys)}
    for index, arrival in enumerate(admission.arrivals):
        original = admission.original(index)
        if index in admission.sightings:
            original = admission.watched_original(index, original)
        undone = admission.undone(index) if original is None else None
        if undone and last_row[listed_keys[index]] > index:
            original = undone
        elif undone and more_to_come:
            admission.admitted.deferred.append((admission.hashes[index], arrival))
            continue
        if original:
            admission.count_duplicate(arrival, original)
        else:
            admission.add_record(index)


def key_hashes(source: Processor, arrivals: Sequence[Arrival]) -> list[str]:
    zone = source.funnel.zone
    return [Record.hash_of(source.funnel_id, identity.identify(each, source.config, zone).key) for each in arrivals]


class _Admission:
    def __init__(
        self, source: Processor, arrivals: Sequence[Arrival], landing: Landing, watcher: Watcher | None
    ) -> None:
        self.source, self.funnel, self.landing = source, source.funnel, landing
        self.now, self.zone = timezone.now(), source.funnel.zone
        self.today = self.funnel.day(self.now)
        self.day = self.today.isoformat()
        self.rules = repeats.Rules(source, self.now)
        self.arrivals = arrivals = misread.with_problems(source, arrivals, self.rules)
        self.identities = [identity.identify(arrival, source.config, self.zone) for arrival in arrivals]
        self.hashes = [Record.hash_of(self.funnel.pk, each.key) for each in self.identities]
        self.readings = {index: self._readings(each) for index, each in enumerate(arrivals) if each.earlier_readings}
        earlier_hashes = [key_hash for readings in self.readings.values() for key_hash, _known in readings]
        self.history = repeats.histories({*self.hashes, *earlier_hashes})
        # Most keys come once, and need no history kept for them.
        self.repeated = {key_hash for key_hash, times in Counter(self.hashes).items() if times > 1}
        self.deliveries = self._delivery_digests()
        self.seen_deliveries = queries.seen_deliveries(self.deliveries.values()) if self.deliveries else set()
        self.new_deliveries = set(self.deliveries.values()) - self.seen_deliveries
        self.earlier = earlier_keys.Lookup(source, arrivals, self.rules) if source.earlier_keys else None
        self.watcher = watcher
        self.sightings = self._sightings() if watcher else {}

        self.admitted = Admitted()
        self.record_ids = iter(bulk.reserve_ids(Record, len(arrivals)))
        self.packet_ids = iter(bulk.reserve_ids(Packet, len(arrivals)))
        self.records: list[_NewRecord] = []
        # The ids of the records whose `seen_until` has to move on.
        self.seen_again: set[int] = set()
        self.new_amount = self.duplicate_amount = Decimal()

    def _sightings(self) -> dict[int, Sighting]:
        rows = enumerate(zip(self.arrivals, self.identities, self.hashes, strict=True))
        return {
            index: Sighting(
                arrival.data, key_hash, known.content_hash, bool(known.version), key_hash not in self.history
            )
            for index, (arrival, known, key_hash) in rows
            if not known.keyless
        }

    def _readings(self, arrival: Arrival) -> list[tuple[str, identity.Identity]]:
        """The identity that each earlier reading had, with the hash of its key."""
        earlier = [replace(arrival, data=data, problem="") for data in arrival.earlier_readings]
        identities = [identity.identify(each, self.source.config, self.zone) for each in earlier]
        return [(Record.hash_of(self.funnel.pk, known.key), known) for known in identities]

    def _read_before(self, index: int) -> Revision | None:
        for key_hash, known in self.readings[index]:
            history = self.history.get(key_hash)
            equal = history.with_content(known.content_hash) if history else ()
            if equal:
                return equal[-1]
        return None

    def _delivery_digests(self) -> dict[int, str]:
        """By index. A delivery whose id is also the record's key needs none: the key's revisions remember it."""
        if self.rules.repeats != "changed":
            return {}
        return {
            index: digest(self.funnel.pk, arrival.delivery, self.identities[index].content_hash)
            for index, arrival in enumerate(self.arrivals)
            if arrival.delivery and arrival.delivery != self.identities[index].key
        }

    def original(self, index: int) -> Revision | None:
        """The revision of which the arrival is a duplicate."""
        known, history = self.identities[index], self.history.get(self.hashes[index])
        redelivered = self.arrivals[index].delivery == known.key
        if index in self.deliveries:
            redelivered = self.deliveries[index] in self.seen_deliveries
            self.seen_deliveries.add(self.deliveries[index])
        original = self.rules.original(known, history, redelivered=redelivered)
        if original is None and index in self.readings and self.rules.repeats != "always":
            original = self._read_before(index)
        if original is None and self.earlier:
            return self.earlier.original(index, redelivered=redelivered, is_known=history is not None)
        return original

    def watched_original(self, index: int, original: Revision | None) -> Revision | None:
        assert self.watcher
        if not self.watcher.is_duplicate(index, repeats_revision=original is not None):
            return None
        # An echo repeats a record of another funnel.
        return original or Revision("", 0, 0, "", self.now, date.max.isoformat(), is_echo=False)

    def undone(self, index: int) -> Revision | None:
        """The earlier revision whose content the arrival brings back."""
        if history := self.history.get(self.hashes[index]):
            return self.rules.undoes_change(self.identities[index], history)
        return self.earlier.undone(index) if self.earlier else None

    def count_duplicate(self, arrival: Arrival, original: Revision) -> None:
        self.admitted.record_ids.append(original.record_id)
        self.admitted.duplicates += 1
        self.duplicate_amount += amounts.read(self.funnel.amount_field, arrival.data)
        if original.seen_until < self.day:
            self.seen_again.add(original.record_id)

    def add_record(self, index: int) -> None:
        arrival, known, key_hash = self.arrivals[index], self.identities[index], self.hashes[index]
        record_id, history = next(self.record_ids), self.history.get(key_hash)
        revision = history.last_number + 1 if history else 1
        version, marks = self.rules.standing(known, history)
        if self.watcher and index in self.sightings:
            marks = {**(marks or {}), **self.watcher.note_record(index, record_id)}
        if key_hash in self.repeated:
            is_echo = marks is not None and identity.ECHO_OF in marks
            added = Revision(version, revision, record_id, known.content_hash, self.now, self.day, is_echo)
            self.history.setdefault(key_hash, repeats.History()).add(added)
        # Steps must see what is stored, which has only JSON's types.
        body, data = as_stored(arrival.data)
        amount = amounts.read(self.funnel.amount_field, arrival.data)
        problem = known.problem or _too_large(body)
        meta = {**arrival.meta, "problem": problem} if problem else arrival.meta
        meta_text, meta = as_stored(meta) if meta else (None, meta)
        self.new_amount += amount
        self.records.append(
            _NewRecord(
                id=record_id,
                key=known.key,
                key_hash=key_hash,
                content_hash=known.content_hash,
                revision=revision,
                version=version,
                body=body,
                meta=meta_text,
                amount=format(amount, "f"),
                marks=dumps(marks) if marks else None,
            )
        )
        item = item_of(data, meta, known.key, revision, self.day, identity.rank(version, record_id, marks), marks)
        self.admitted.record_ids.append(record_id)
        self.admitted.parcels.append(
            Parcel(next(self.packet_ids), record_id, item, self.now, self.landing.sweeping, size=len(body))
        )

    def write(self) -> None:
        funnel, admitted = self.funnel, self.admitted
        shared = {"funnel_id": funnel.pk, "received_at": bulk.moment(self.now), "day": self.day}
        bulk.insert(Record, _NewRecord._fields, self.records, **shared)
        transitions.arrive(self.source, admitted.parcels, self.landing, self.now)
        bulk.insert(SeenDelivery, ["digest"], [(each,) for each in self.new_deliveries], day=self.day)
        if self.seen_again:
            bulk.assign(Record, self.seen_again, seen_until=self.today + SIGHTING_COVERS)
        total = queries.day_total(funnel.pk, self.today) or DayTotal(funnel=funnel, day=self.today)
        total.received += len(admitted.record_ids)
        total.received_amount += self.new_amount + self.duplicate_amount
        total.duplicates += admitted.duplicates
        total.duplicates_amount += self.duplicate_amount
        total.last_received_at = self.now if self.records else total.last_received_at
        sql.save(total)


def readmit(source: Processor, parcel: Parcel) -> bool:
    """Give a record that was stored with a problem its true key, from corrected data.

    False if that shows it to be a duplicate. Raises Invalid if there is still no key.
    """
    funnel, rules = source.funnel, repeats.Rules(source, timezone.now())
    record = Record.objects.get(pk=parcel.record_id)
    record.meta = {name: value for name, value in record.meta.items() if name != "problem"}
    known = identity.identify(Arrival(parcel.item.data, meta=record.meta), source.config, funnel.zone)
    if problem := known.problem or _too_large(dumps(parcel.item.data)):
        raise Invalid(problem)
    key_hash = Record.hash_of(funnel.pk, known.key)
    others = [each for each in queries.revisions_by_key([key_hash])[key_hash] if each.record_id != record.pk]
    if rules.original(known, repeats.History(others)):
        return False
    record.key, record.key_hash = known.key, key_hash
    earlier = repeats.History([each for each in others if each.record_id < record.pk])
    record.version, record.marks = rules.standing(known, earlier)
    if others or not known.keyless:
        record.content_hash = known.content_hash
    record.revision = max((each.revision for each in others), default=0) + 1
    record.save()
    parcel.item.meta.update(key=record.key, revision=record.revision)
    return True


def _too_large(body: str) -> str:
    # A character is at most four bytes, so most bodies need not be encoded.
    large = len(body) > RECORD_LIMIT // 4 and len(body.encode()) > RECORD_LIMIT
    return _("The record is over 1 MB.") if large else ""
