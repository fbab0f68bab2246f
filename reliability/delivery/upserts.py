"""Upserts: one copy a key at the receiver, and never an older revision over a newer, whichever step sends them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

from django.utils import timezone
from django.utils.translation import gettext as _

from funnels import packets, parts
from funnels.identity import ALWAYS
from funnels.models import Processor, Reason
from funnels.parcels import Parcel, Result, Sent, Wait
from processors.contract import Receipt, Upsert, Write
from processors.failures import Failure, NotFound, Unavailable
from processors.paths import Data
from reliability import queries
from reliability.delivery import ledger
from reliability.delivery.calls import Calls, Part, Results, as_result
from reliability.delivery.commits import Begun
from reliability.delivery.ledger import KeyState, Lines
from reliability.delivery.things import SEARCH_LAG, Thing, content_of
from reliability.models import IdempotencyKey, Purpose
from storage.locks import Lock, locked
from storage.text import digest, storable

T = TypeVar("T")
READ_BACK_AFTER = timedelta(minutes=10)
# What a call that wrote nothing gives back to its line.
_BEGUN_WITH = ("state", "rank", "packet_id", "record_id", "part", "turn", "late_content", "replay_id")


class ThingLines(Lines):
    """This step's line for each parcel, and, by thing, every line that has written there."""

    of_thing: defaultdict[str, list[IdempotencyKey]]
    # Changed without a call, and still to be saved.
    changed: list[IdempotencyKey]


class UpsertDelivery(ledger.Delivery):
    def __init__(self, kind: Upsert, processor: Processor) -> None:
        super().__init__(kind, processor)
        self.kind = kind
        self.target = kind.target
        self.generation = processor.connection.generation if processor.connection else 0
        self.things: dict[int, str] = {}
        # The payloads as the step made them. `payloads` has what goes out, which yields to newer revisions.
        self.made: dict[int, Any] = {}
        # Older revisions of a key whose newer one is in doubt.
        self.behind: dict[int, Parcel] = {}

    def key_of(self, parcel: Parcel) -> str:
        self.things[parcel.id] = self.kind.thing(parcel.item)
        return self.kind.key(parcel.item)

    def prepare(self, parcels: Sequence[Parcel]) -> Results:
        results = super().prepare(parcels)
        self.made = dict(self.payloads)
        return results

    def deliver(self, parcels: Sequence[Parcel], calls: Calls) -> Results:
        results = super().deliver(parcels, calls)
        if behind := list(self.behind.values()):
            # The newer one may have been settled in this very batch.
            settled: Results = {}
            self.needing_calls(behind, settled)
            results |= settled
        return results

    def first_of_each_key(self, parcels: Sequence[Parcel]) -> list[Parcel]:
        first: dict[str, Parcel] = {}
        for parcel in super().first_of_each_key(parcels):
            first.setdefault(self.things[parcel.id], parcel)
        return list(first.values())

    @contextmanager
    def ledger_locked(self) -> Iterator[None]:
        with self.lease.fenced(), locked(Lock.RECEIVER, self.processor.connection_id or 0):
            yield

    def lines(self, parcels: Sequence[Parcel]) -> ThingLines:
        digests = {digest(self.keys[parcel.id]) for parcel in parcels}
        stored = queries.lines_of_things(
            {self.things[parcel.id] for parcel in parcels}, self.processor.pk or 0, digests
        )
        lines = ThingLines(self.own_lines(parcels, stored))
        lines.of_thing, lines.changed = defaultdict(list), []
        for parcel in parcels:
            line = lines[parcel.id]
            if line.target != self.target:
                line.target, line.remote_id, line.sent = self.target, "", None
            line.thing = self.things[parcel.id]
        # By identity, since an unsaved line cannot be hashed.
        distinct = {id(line): line for line in [*stored, *lines.values()]}
        for line in distinct.values():
            lines.of_thing[line.thing].append(line)
        return lines

    def needing_calls(self, parcels: Sequence[Parcel], results: Results) -> list[Parcel]:
        with self.ledger_locked():
            lines = self.lines(parcels)
            left = self.sift(parcels, lines, results)
            ledger.save(lines.changed)
        return left

    def sift(self, parcels: Sequence[Parcel], lines: Lines, results: Results) -> list[Parcel]:
        assert isinstance(lines, ThingLines)
        every_line = [line for of_thing in lines.of_thing.values() for line in of_thing]
        live = self.other_live_runs(every_line)
        if any(parcel.part for parcel in parcels):
            results |= parts.overtaken(self.processor, parcels)
        # A part that has come back must be written after its removal, not before.
        back = [
            each
            for each in parcels
            if each.part and not each.removed_part and lines[each.id].rank and lines[each.id].sent is None
        ]
        being_removed = parts.being_removed(self.processor.funnel_id, back)
        results |= dict.fromkeys(being_removed - results.keys(), ledger.busy())
        for line in every_line:
            if line.state == KeyState.BEGUN and line.run_id not in live:
                # Its worker died, perhaps in the middle of a write.
                line.state = KeyState.UNKNOWN
                self._doubt_create(line, self.kind.part_size)
                self._doubt_update(line, self.kind.part_size)
                lines.changed.append(line)
        for parcel in parcels:
            if parcel.id not in results and (result := self._without_call(parcel, lines)) is not None:
                results[parcel.id] = result
        return [parcel for parcel in parcels if parcel.id not in results]

    def _thing(self, parcel: Parcel, lines: ThingLines) -> Thing:
        return Thing(lines[parcel.id], lines.of_thing[self.things[parcel.id]], self.generation)

    def _without_call(self, parcel: Parcel, lines: ThingLines) -> Result:
        own, rank = lines[parcel.id], parcel.item.rank
        if own.pk is None and own.state == KeyState.OPEN and len(lines.of_thing[own.thing]) == 1:
            # The ledger has never heard of it.
            self.payloads[parcel.id] = self.made[parcel.id]
            return None
        thing = self._thing(parcel, lines)
        if any(line.state == KeyState.BEGUN for line in thing.lines):
            return ledger.busy()
        if own.state == KeyState.DONE and own.rank == rank:
            if not parcel.replay or parcel.replay.id == own.replay_id:
                return self.sent(parcel, own, repeat=True)
            if thing.is_unchanged_by_replay(self.made[parcel.id], parcel.replay.id) and not _is_astray(own):
                return self._unchanged(parcel, thing, lines, own.sent)
        newer = thing.newer_than(rank)
        if thing.must_wait_for(newer, self.made[parcel.id]):
            # It must not overwrite the newer, nor count as delivered while the receiver may have neither.
            self.behind[parcel.id] = parcel
            problem = _("Not tried: a newer revision may have arrived, and has to be settled first.")
            return Unavailable(problem, called=False)
        payload = thing.beneath(newer, self.made[parcel.id]) if newer else self.made[parcel.id]
        if payload is None:
            if own not in newer:
                self._pass_without_call(parcel, thing, lines, sent={})
            return self.sent(parcel, own, superseded=True)
        self.payloads[parcel.id] = payload
        if until := thing.blocked_until(payload, timezone.now()):
            return Wait(until, Reason.DOUBT)
        if ALWAYS not in (parcel.item.marks or ()) and thing.has(payload):
            own.turn = thing.last_turn
            return self._unchanged(parcel, thing, lines, payload)
        return None

    def _unchanged(self, parcel: Parcel, thing: Thing, lines: ThingLines, payload: Data) -> Result:
        self._pass_without_call(parcel, thing, lines, sent=payload)
        result = self.sent(parcel, thing.own, repeat=True)
        if isinstance(result, Sent):
            result.note = _("The receiver already has these values.")
        return result

    def _pass_without_call(self, parcel: Parcel, thing: Thing, lines: ThingLines, sent: Data) -> None:
        """The line still moves on to this revision, or an older one could be written after it."""
        own = thing.own
        thing.share_knowledge()
        own.state, own.rank, own.sent = KeyState.DONE, parcel.item.rank, sent
        own.packet_id, own.record_id, own.part = parcel.id, parcel.record_id, parcel.part
        ledger.note_replay(parcel, own)
        lines.changed.append(own)

    def may_begin_ahead(self, part: Part) -> bool:
        # A bulk call shares its commit already, and a replay is asked about its Cancel just before each call.
        return len(part) == 1 and not part[0].replay

    def begin(self, parts: Sequence[Part]) -> list[Begun]:
        parcels = [parcel for part in parts for parcel in part]
        results: Results = {}
        lines = self.lines(parcels)
        before = {parcel.id: self._begin(parcel, lines) for parcel in self.sift(parcels, lines, results)}
        ledger.save([*lines.changed, *(lines[parcel_id] for parcel_id in before)])
        return [
            Begun(ledger.results_of(part, results), [each for each in part if each.id in before], lines, before)
            for part in parts
        ]

    def call(self, part: Part) -> Results:
        results, members, lines, before = self.commits.begin(part)
        if not members:
            return results

        answers = self._write(members, lines)
        for parcel in members:
            line, answer = lines[parcel.id], answers[parcel.id]
            if isinstance(answer, Receipt):
                self.note_sent(parcel, line, answer)
                answer = self.sent(parcel, line)
            elif _may_have_written(answer):
                line.state = KeyState.UNKNOWN
            else:
                # Nothing was written, so an older revision may still go.
                is_gone = line.sent is None
                vars(line).update(before[parcel.id])
                # If the call found the record deleted, what was sent before is no longer there.
                if is_gone:
                    line.sent = None
            results[parcel.id] = answer
        self.record((lines[parcel.id] for parcel in members), members)
        return results

    def _begin(self, parcel: Parcel, lines: ThingLines) -> dict[str, Any]:
        """Returns what the line gets back if nothing is written."""
        thing, line, payload = self._thing(parcel, lines), lines[parcel.id], self.payloads[parcel.id]
        lines.changed += thing.disown_dropped_fields(payload)
        before = {name: getattr(line, name) for name in _BEGUN_WITH}
        # Retention and `forget` find a line by its record, also one under which nothing was written.
        before["record_id"] = line.record_id or parcel.record_id
        thing.share_knowledge()
        before["sent"] = line.sent
        # Or a second try would disown the dropped fields again, also for lines that wrote them after this one.
        line.sent = line.sent and {name: value for name, value in line.sent.items() if name in payload}
        self.mark_begun(parcel, line)
        line.rank, line.part, line.turn = parcel.item.rank, parcel.part, thing.last_turn + 1
        line.late_content = content_of(payload)
        return before

    def _doubt_create(self, line: IdempotencyKey, writes: int) -> None:
        line.doubt_since = timezone.now() + max(self.kind.doubt(writes) - SEARCH_LAG, timedelta())

    def _doubt_update(self, line: IdempotencyKey, writes: int) -> None:
        line.late_until = timezone.now() + self.kind.doubt(writes)

    def _write(self, members: Part, lines: Lines) -> dict[int, Any]:
        """By parcel id, the last answer. Each stage is for those that the stages before it have left without one."""
        answers: dict[int, Any] = {}

        def unanswered() -> list[Parcel]:
            return [parcel for parcel in members if parcel.id not in answers]

        for parcel, answer in self._update(unanswered(), lines):
            if isinstance(answer, NotFound):
                # Deleted or merged at the receiver: look for it by key.
                lines[parcel.id].remote_id, lines[parcel.id].sent = "", None
            else:
                answers[parcel.id] = answer
        answers.update(self._search(unanswered(), lines))
        answers.update((parcel.id, answer) for parcel, answer in self._update(unanswered(), lines))
        answers.update(self._confirm_missing(unanswered(), lines))
        answers.update((parcel.id, answer) for parcel, answer in self._create(unanswered(), lines))
        return answers

    def _update(self, parcels: list[Parcel], lines: Lines) -> list[tuple[Parcel, Any]]:
        """Only those whose id at the receiver is known."""
        known = [parcel for parcel in parcels if lines[parcel.id].remote_id]
        update = self.pace.timed(self.kind, self.kind.update_many)
        answered = self._ask(update, known, lambda parcel: self._write_of(parcel, lines), Purpose.UPDATE)
        for parcel, answer in answered:
            if _may_have_written(answer):
                self._doubt_update(lines[parcel.id], len(answered))
        return answered

    def _search(self, parcels: list[Parcel], lines: Lines) -> Results:
        """Gives lines the ids that it finds. Returns the results of those that must not be written now."""
        stopped: Results = {}
        searched_at = timezone.now()
        for parcel, found in self._ask(self.kind.find_many, parcels, lambda parcel: parcel.item):
            line = lines[parcel.id]
            if not isinstance(found, str):
                stopped[parcel.id] = _harmless(found)
            elif found:
                line.remote_id = storable(found)
            elif line.doubt_since and searched_at < line.doubt_since + SEARCH_LAG:
                stopped[parcel.id] = Wait(line.doubt_since + SEARCH_LAG, Reason.LOOKUP)
        return stopped

    def _confirm_missing(self, parcels: list[Parcel], lines: Lines) -> Results:
        """For those that an earlier try may have created. Returns the results of those that must not be created."""
        doubted = [parcel for parcel in parcels if lines[parcel.id].doubt_since]
        answered = self._ask(self.kind.confirm_missing, doubted, lambda parcel: parcel.item)
        return {parcel.id: _harmless(missing) for parcel, missing in answered if missing is not True}

    def _create(self, parcels: list[Parcel], lines: Lines) -> list[tuple[Parcel, Any]]:
        create = self.pace.timed(self.kind, self.kind.create_many)
        answered = self._ask(create, parcels, lambda parcel: self._write_of(parcel, lines), Purpose.CREATE)
        for parcel, answer in answered:
            if _may_have_written(answer):
                self._doubt_create(lines[parcel.id], len(answered))
        return answered

    def _write_of(self, parcel: Parcel, lines: Lines) -> Write:
        return Write(parcel.item, self.payloads[parcel.id], lines[parcel.id].remote_id)

    def _ask(
        self,
        method: Callable[[list[T]], Sequence[Any]],
        parcels: list[Parcel],
        argument: Callable[[Parcel], T],
        purpose: Purpose = Purpose.FIND,
    ) -> list[tuple[Parcel, Any]]:
        if not parcels:
            return []
        payload_of = None if purpose == Purpose.FIND else self.payload_of
        try:
            answers = self.log.watch(
                self.kind, purpose, parcels, payload_of, lambda: method([argument(parcel) for parcel in parcels])
            )
            return [
                (parcel, as_result(answer, self.processor) if isinstance(answer, Exception) else answer)
                for parcel, answer in zip(parcels, answers, strict=True)
            ]
        except Exception as error:
            result = as_result(error, self.processor)
            return [(parcel, result) for parcel in parcels]

    def note_sent(self, parcel: Parcel, line: IdempotencyKey, receipt: Receipt) -> None:
        now = timezone.now()
        line.state, line.remote_id = KeyState.DONE, storable(receipt.remote_id) or line.remote_id
        line.rank, line.generation = parcel.item.rank, self.generation
        line.reply, line.sent = receipt.reply, self.payloads[parcel.id]
        line.differs = False
        ledger.note_replay(parcel, line)
        # With no id, the next revision has to search, and the search may lag.
        line.doubt_since = None if line.remote_id else now
        line.read_back_at = now + READ_BACK_AFTER if self.processor.read_back else None


def _is_astray(line: IdempotencyKey) -> bool:
    """Read-back found the record changed or gone, and nobody has accepted that."""
    return line.differs and not packets.by_id([line.packet_id or 0]).filter(delivered=True).exists()


def _may_have_written(answer: object) -> bool:
    return isinstance(answer, Failure) and (answer.uncertain or answer.faint_doubt)


def _harmless(answer: Failure | Wait | None) -> Failure | Wait | None:
    """A search changes nothing, however it fails."""
    if isinstance(answer, Failure):
        answer.uncertain = answer.faint_doubt = False
    return answer
