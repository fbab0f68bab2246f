"""An upsert's part in a two-way sync. Records of any other source pass through it as through a plain upsert."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from django.utils import timezone
from django.utils.translation import gettext as _

from funnels import identity
from funnels.models import Processor, Record
from funnels.parcels import Parcel, Result, Sent
from processors.contract import Receipt, Upsert
from processors.failures import Unavailable, WrongResult
from processors.two_way import Written
from reliability.delivery import ledger
from reliability.delivery.calls import Calls, Part, Results
from reliability.delivery.ledger import KeyState, Lines
from reliability.delivery.things import LONGEST_CALL
from reliability.delivery.upserts import ThingLines, UpsertDelivery
from reliability.models import IdempotencyKey, SeenRow, WrittenRow
from reliability.two_way import echoes, fingerprints, memory, queries
from reliability.two_way.memory import Account, News, OwnWrite, Standing
from storage.locks import Lock, locked
from storage.text import digest

MOST_REPEATS = 3
# By a step's id, and then by a key's digest.
_Rows = dict[int, dict[str, WrittenRow]]


class _Begun(NamedTuple):
    number: int
    turn: int


class SyncDelivery(UpsertDelivery):
    def __init__(self, kind: Upsert, processor: Processor) -> None:
        super().__init__(kind, processor)
        # By parcel id.
        self.standings: dict[int, Standing] = {}
        self.unwritten: dict[int, Sent] = {}
        self.follows: dict[int, list[int]] = {}
        # By a line's digest, while its call is under way.
        self.begun: dict[str, _Begun] = {}
        self.receipts: dict[str, Receipt] = {}

    def prepare(self, parcels: Sequence[Parcel]) -> Results:
        for parcel in parcels:
            if not parcel.part and (standing := memory.standing_of(parcel.item.marks, self.processor.pk)):
                self.standings[parcel.id] = standing
        return super().prepare(parcels)

    @contextmanager
    def ledger_locked(self) -> Iterator[None]:
        """Both receivers' locks, or the two directions could begin at once, each unaware of the other."""
        connections = {self.processor.connection_id or 0, *(each.connection_id for each in self.standings.values())}
        with self.lease.fenced(), locked(Lock.RECEIVER, *connections):
            yield

    # What needs no write

    def sift(self, parcels: Sequence[Parcel], lines: Lines, results: Results) -> list[Parcel]:
        synced = [parcel for parcel in parcels if parcel.id in self.standings and parcel.id not in results]
        if not synced:
            return super().sift(parcels, lines, results)
        assert isinstance(lines, ThingLines)
        rows = self._written_rows(synced, lines)
        for parcel in synced:
            if (result := self._without_write(parcel, lines[parcel.id], rows)) is not None:
                results[parcel.id] = result
        for parcel in super().sift(parcels, lines, results):
            line = lines[parcel.id]
            if line.state == KeyState.UNKNOWN and line.remote_id and self._has_landed(parcel, line, rows):
                lines.changed.append(line)
                results[parcel.id] = self.sent(parcel, line)
        return [parcel for parcel in parcels if parcel.id not in results]

    def _written_rows(self, parcels: Sequence[Parcel], lines: Lines) -> _Rows:
        """This step's for the parcels' keys, and the opposite steps' for the rows that the parcels came from."""
        wanted = defaultdict(set)
        for parcel in parcels:
            wanted[self.processor.pk].add(lines[parcel.id].digest)
            for step_id, (key_digest, _number) in self.standings[parcel.id].places.items():
                wanted[int(step_id)].add(key_digest)
        return {step_id: queries.written_rows(step_id, digests) for step_id, digests in wanted.items()}

    def _last_write(self, line: IdempotencyKey, rows: _Rows) -> OwnWrite | None:
        row = rows[self.processor.pk].get(line.digest)
        return memory.writes_of(row)[-1] if row and row.writes else None

    def _without_write(self, parcel: Parcel, line: IdempotencyKey, rows: _Rows) -> Result:
        standing, last = self.standings[parcel.id], self._last_write(line, rows)
        if standing.news in (News.ECHO, News.NONE):
            return self._leave(parcel, line, _("Not written back: these values came from there."))
        if line.state == KeyState.DONE and identity.is_newer(line.rank, parcel.item.rank):
            # The ledger supersedes it.
            return None
        if (result := self._if_overwritten(parcel, line, rows)) is not None:
            return result
        if line.state == KeyState.DONE and line.rank == parcel.item.rank and line.sent is None:
            # It goes again, and the opposite source has seen a change since it was written.
            note = _("Superseded: an edit on the other side has overwritten this one.")
            return self._leave(parcel, line, note, superseded=True)
        if standing.news == News.SAME and last and last.is_done and self._is_same(parcel, last):
            return self._leave(parcel, line, _("Not written: none of the fields that go there has changed."))
        if parcel.errors is None and self._repeats(parcel, last) >= MOST_REPEATS:
            return WrongResult(_("The two sides keep changing what the other writes. Compare this record in both."))
        return None

    def _if_overwritten(self, parcel: Parcel, line: IdempotencyKey, rows: _Rows) -> Result:
        """Writing it after all would swap the two sides' values."""
        later: list[tuple[WrittenRow, OwnWrite]] = []
        follows = self.follows[parcel.id] = []
        for step_id, (key_digest, number) in self.standings[parcel.id].places.items():
            if row := rows[int(step_id)].get(key_digest):
                writes = memory.writes_of(row)
                later += [(row, write) for write in writes if write.number > number]
                follows += [write.record_id for write in writes if write.number <= number and write.is_done]
        if not later or self._is_intact(parcel, [write for _row, write in later]):
            return None
        if any(write.is_done or write.confirmed for _row, write in later):
            note = _("Superseded: an edit on the other side has overwritten this one.")
            return self._leave(parcel, line, note, superseded=True)
        # A write whose worker died stays begun.
        recent = [write for row, write in later if timezone.now() - row.last_begun_at < LONGEST_CALL]
        if any(write.state == KeyState.BEGUN for write in recent):
            return ledger.busy()
        problem = _("Not tried: an edit on the other side may have overwritten this one, and has to be settled first.")
        return Unavailable(problem, called=False)

    def _is_intact(self, parcel: Parcel, writes: Sequence[OwnWrite]) -> bool:
        """The row may then never show a change again, so only this record can bring its other fields."""
        key_hash = Record.hash_of(self.processor.funnel_id, parcel.item.key)
        seen = SeenRow.objects.filter(source_id=self.standings[parcel.id].source_id, key_hash=key_hash).first()
        if not seen or parcel.record_id not in Account(**seen.accounts.get(str(self.processor.pk), {})).record_ids:
            return False
        return all(echoes.changes_nothing(write, seen.fingerprint) for write in writes)

    def _leave(self, parcel: Parcel, line: IdempotencyKey, note: str, *, superseded: bool = False) -> Result:
        """The line stays as it is, so that an earlier change which is still on its way can be written."""
        result = self.sent(parcel, line, repeat=True, superseded=superseded)
        if isinstance(result, Sent):
            result.note = note
            if result.data is not None and not line.remote_id:
                self.unwritten[parcel.id] = result
        return result

    def _has_landed(self, parcel: Parcel, line: IdempotencyKey, rows: _Rows) -> bool:
        """Its reply was lost, but the list has shown it. A retry could only overwrite a person's later edit."""
        last = self._last_write(line, rows) if parcel.id in self.standings else None
        if not (last and last.confirmed and last.record_id == parcel.record_id and self._is_same(parcel, last)):
            return False
        self.note_sent(parcel, line, Receipt())
        if last.overruled:
            line.sent = line.read_back_at = None
        return True

    def _is_same(self, parcel: Parcel, write: OwnWrite) -> bool:
        return fingerprints.are_same_but_for_stamps(write.sent, fingerprints.of(self.payloads[parcel.id]))

    def _repeats(self, parcel: Parcel, last: OwnWrite | None) -> int:
        if not (last and self.standings[parcel.id].follows_write and self._is_same(parcel, last)):
            return 0
        return last.repeats + (last.record_id != parcel.record_id)

    def deliver(self, parcels: Sequence[Parcel], calls: Calls) -> Results:
        results = super().deliver(parcels, calls)
        # The step hands on the receiver's id, which for these it has never learnt.
        if without_id := [parcel for parcel in parcels if parcel.id in self.unwritten]:
            results = {pk: result for pk, result in results.items() if pk not in self.unwritten}
            results |= calls.make(self.parts(without_id), self._with_ids)
        return results

    def _with_ids(self, part: Part) -> Results:
        results: Results = {}
        for parcel, found in self._ask(self.kind.find_many, list(part), lambda parcel: parcel.item):
            if isinstance(found, str):
                result = results[parcel.id] = self.unwritten[parcel.id]
                result.data, result.remote_id = self.kind.after(parcel.item, Receipt(found)).data, found
            else:
                results[parcel.id] = found
        return results

    # Keeping the writes, for the opposite source to recognise

    def may_begin_ahead(self, part: Part) -> bool:
        """The opposite source takes a begun write for one that may have happened."""
        return super().may_begin_ahead(part) and part[0].id not in self.standings

    def _begin(self, parcel: Parcel, lines: ThingLines) -> dict[str, Any]:
        before = super()._begin(parcel, lines)
        if standing := self.standings.get(parcel.id):
            line, payload = lines[parcel.id], self.payloads[parcel.id]
            stored = queries.written_rows(self.processor.pk, [line.digest])
            row = stored.get(line.digest) or WrittenRow(step=self.processor, digest=line.digest)
            row.last_number, row.last_begun_at = row.last_number + 1, timezone.now()
            writes = memory.writes_of(row)
            write = OwnWrite(row.last_number, parcel.record_id, standing.source_id, fingerprints.of(payload))
            write.follows = self.follows.get(parcel.id, [])
            write.repeats = self._repeats(parcel, writes[-1] if writes else None)
            if write.repeats:
                # Each side may spell a value in its own way, with no reply to say so.
                write.sent_loosely = fingerprints.loosely(payload)
            memory.set_writes(row, [*writes, write])
            queries.save([row])
            self.begun[line.digest] = _Begun(write.number, line.turn)
        else:
            self.begun.pop(lines[parcel.id].digest, None)
        return before

    def note_sent(self, parcel: Parcel, line: IdempotencyKey, receipt: Receipt) -> None:
        super().note_sent(parcel, line, receipt)
        if line.digest in self.begun:
            self.receipts[line.digest] = receipt

    def save_outcomes(self, lines: Sequence[IdempotencyKey]) -> None:
        called = {line.digest: line for line in lines if line.digest in self.begun}
        rows = queries.written_rows(self.processor.pk, called)
        for key_digest, row in rows.items():
            self._note_outcome(row, called[key_digest])
        queries.save(rows.values())
        super().save_outcomes(lines)

    def _note_outcome(self, row: WrittenRow, line: IdempotencyKey) -> None:
        begun, writes = self.begun[line.digest], memory.writes_of(row)
        if line.turn != begun.turn:
            # The line has been put back, since nothing was written.
            writes = [write for write in writes if write.number != begun.number]
        for write in (each for each in writes if each.number == begun.number):
            write.state, receipt = line.state, self.receipts.get(line.digest)
            if write.is_done and isinstance(receipt, Written) and receipt.held:
                write.held = fingerprints.of(receipt.held)
            if write.is_done and write.overruled:
                line.sent = line.read_back_at = None
        row.remote_digest = digest(line.remote_id) if line.remote_id else row.remote_digest
        memory.set_writes(row, writes)
