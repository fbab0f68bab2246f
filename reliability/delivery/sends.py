"""Blind sends: each happens once, and one that may have happened is never repeated unasked."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date
from functools import partial

from django.utils import timezone
from django.utils.translation import gettext as _

from funnels import packets, parts, replaying
from funnels.admission import SIGHTING_COVERS
from funnels.identity import ECHO_OF
from funnels.models import Branch, Processor
from funnels.parcels import Parcel, Result, Wait
from processors.contract import Receipt, Send
from processors.failures import Conflict, Failure, Invalid, Unavailable, Unknown, WrongResult
from processors.values import periods
from reliability.delivery import ledger, pieces
from reliability.delivery.calls import Part, Results, as_result
from reliability.delivery.commits import Begun
from reliability.delivery.ledger import KeyState, Lines
from reliability.models import IdempotencyKey, Purpose
from storage import bulk
from storage.text import digest, dumps, storable


def key_of(kind: Send, parcel: Parcel) -> str:
    """`lead-7 #2` for a revision of a record; `ann@example.com @2027-W09` with `once_per`."""
    item, period = parcel.item, kind.config.get("once_per")
    if not period:
        # Content that came back within minutes is the same message, and must not go a second time.
        # A removal is not: the part has been written again since.
        echo_of = None if parcel.removed_part else (item.marks or {}).get(ECHO_OF)
        revision = echo_of or item.meta["revision"]
        return f"{kind.key_prefix}{item.key} #{revision}"
    who = item.key_text(kind.config["once_key"]) if kind.config.get("once_key") else kind.recipient(item)
    if not who.strip():
        raise Invalid(_("The once key is empty."))
    when = period if period == "ever" else periods.label(date.fromisoformat(item.meta["date"]), period)
    return f"{kind.key_prefix}{who.strip()} @{when}"


class BlindDelivery(ledger.Delivery):
    def __init__(self, kind: Send, processor: Processor) -> None:
        super().__init__(kind, processor)
        self.kind = kind
        self.resends = kind.config.get("if_unknown") == "resend"
        # By a line's digest, its `reply` and the same as a set, so that a long report is not searched for each row.
        self._shares: dict[str, tuple[object, set[str]]] = {}

    def key_of(self, parcel: Parcel) -> str:
        return key_of(self.kind, parcel)

    def prepare(self, parcels: Sequence[Parcel]) -> Results:
        results = super().prepare(parcels)
        renamed = replaying.maybe_renamed(self.processor, [each for each in parcels if each.id not in results])
        for parcel_id, line in self.lines(renamed).items() if renamed else []:
            if line.state == KeyState.OPEN:
                problem = _("The parts have new keys, and this one may have gone under its old key. Reprocess to send.")
                results[parcel_id] = WrongResult(problem, called=False)
        return results

    def own_lines(self, parcels: Sequence[Parcel], stored: Iterable[IdempotencyKey]) -> Lines:
        lines = super().own_lines(parcels, stored)
        for parcel_id, line in lines.items():
            if line.packet_id == parcel_id:
                pieces.take_confirmation(line)
        return lines

    def sift(self, parcels: Sequence[Parcel], lines: Lines, results: Results) -> list[Parcel]:
        live = self.other_live_runs(lines.values())
        has_removals = any(parcel.removed_part for parcel in parcels)
        overtaken = parts.overtaken(self.processor, parcels, removals_only=True) if has_removals else {}
        self._sift_replayed([parcel for parcel in parcels if parcel.replay], lines, results)
        for parcel in parcels:
            line = lines[parcel.id]
            if parcel.id in results:
                continue
            if line.state == KeyState.BEGUN and line.run_id in live:
                results[parcel.id] = ledger.busy()
            elif parcel.id in overtaken and line.state == KeyState.OPEN:
                results[parcel.id] = overtaken[parcel.id]
            elif (result := self._without_call(parcel, line)) is not None:
                results[parcel.id] = result
        return [parcel for parcel in parcels if parcel.id not in results]

    def _sift_replayed(self, parcels: Sequence[Parcel], lines: Lines, results: Results) -> None:
        """A record that this step has sent is not sent again, even if its key or its row of a report is now another."""
        # Not those that began the line themselves, or that have passed and that a person is sending again.
        others = [each for each in parcels if lines[each.id].packet_id != each.id and each.branch != Branch.NEXT]
        renamed = [parcel.record_id for parcel in others if parcel.earlier and lines[parcel.id].state != KeyState.DONE]
        stored = IdempotencyKey.objects.filter(record_id__in=bulk.among(renamed)) if renamed else []
        of_packet = {line.packet_id: line for line in stored}
        begun = [parcel for parcel in others if lines[parcel.id].packet_id]
        made = {} if self.kind.config.get("once_per") else replaying.last_made(begun)
        for parcel in others:
            assert parcel.replay
            line = lines[parcel.id]
            # A replay has brought the part back since its removal was sent, so this is another removal.
            is_new_removal = line.packet_id is not None and line.packet_id < made.get(parcel.id, 0)
            if parcel.earlier and not is_new_removal:
                results[parcel.id] = self.sent(parcel, of_packet.get(parcel.earlier.id, line), repeat=True)
            elif line.state == KeyState.DONE and (
                is_new_removal or parcel.replay.repeats(line.processor_id, line.replay_id)
            ):
                # Stored only when the call begins, so that a crash neither loses the resend nor makes it twice.
                line.state, line.resends = KeyState.OPEN, line.resends + 1
                ledger.note_replay(parcel, line)

    def needing_calls(self, parcels: Sequence[Parcel], results: Results) -> list[Parcel]:
        lines = self.lines(parcels)
        if self.kind.config.get("once_per") == "ever":
            self._note_sightings(lines.values())
        return self.sift(parcels, lines, results)

    def _note_sightings(self, lines: Iterable[IdempotencyKey]) -> None:
        """A key that still stops sends must not be forgotten for its age."""
        today = timezone.localdate()
        stale = [line.pk for line in lines if line.state == KeyState.DONE and (line.seen_until or date.min) < today]
        if stale:
            with self.lease.fenced():
                bulk.assign(IdempotencyKey, stale, seen_until=today + SIGHTING_COVERS)

    def _without_call(self, parcel: Parcel, line: IdempotencyKey) -> Result:
        if self.kind.gathers and line.state != KeyState.OPEN and self._share(parcel) not in self._gathered(line):
            return self._late(parcel)
        if line.state == KeyState.DONE:
            return self.sent(parcel, line, repeat=True)
        if line.state == KeyState.OPEN or self.resends:
            return None
        return Unknown(_("An earlier try was cut off, and may have arrived."), called=False)

    def _share(self, parcel: Parcel) -> str:
        """A hash of the record's own part of a report, such as its row."""
        return digest(parcel.item.key, dumps(self.kind.share(self.payloads[parcel.id])))[:16]

    def _gathered(self, line: IdempotencyKey) -> set[str]:
        """The shares that went out under a gathering key. They are kept in the line's `reply`."""
        if line.digest not in self._shares or self._shares[line.digest][0] is not line.reply:
            self._shares[line.digest] = line.reply, set(line.reply or ())
        return self._shares[line.digest][1]

    def _late(self, parcel: Parcel) -> Failure:
        if self.run_id:
            warning = _("Some records came after their report, and were not in it. They are in the queue.")
            self.lease.run.warning = warning
        message = _("It was not in the report “%(key)s”, which had gone. To send more, release that key and reprocess.")
        return Invalid(message % {"key": self.keys[parcel.id]}, called=False)

    def first_of_each_key(self, parcels: Sequence[Parcel]) -> list[Parcel]:
        return list(parcels) if self.kind.gathers else super().first_of_each_key(parcels)

    def parts(self, parcels: Sequence[Parcel]) -> Sequence[Part]:
        if self.kind.part_size == 1 and not self.kind.gathers:
            return super().parts(parcels)
        groups = defaultdict(list)
        for parcel in parcels:
            groups[self.keys[parcel.id] if self.kind.gathers else parcel.bundle].append(parcel)
        unbundled = groups.pop("", [])
        return [*groups.values(), *super().parts(unbundled)]

    def begin(self, parts: Sequence[Part]) -> list[Begun]:
        parcels = [parcel for part in parts for parcel in part]
        results: Results = {}
        lines = self.lines(parcels)
        self.sift(parcels, lines, results)
        begun = [self._begin(part, lines, ledger.results_of(part, results)) for part in parts]
        ledger.save(lines[parcel.id] for each in begun for parcel in each.members)
        return begun

    def _begin(self, part: Part, lines: Lines, results: Results) -> Begun:
        members = self._safe_together([parcel for parcel in part if parcel.id not in results], lines, results)
        before = {parcel.id: lines[parcel.id].state for parcel in members}
        for parcel in members:
            self.mark_begun(parcel, lines[parcel.id])
        if members and self.kind.gathers:
            lines[members[0].id].reply = [self._share(parcel) for parcel in members]
        bundle = self._call_key(members, lines) if self.kind.part_size > 1 else ""
        if any(parcel.bundle != bundle for parcel in members):
            packets.by_id([parcel.id for parcel in members]).update(bundle=bundle)
        return Begun(results, members, lines, before)

    def call(self, part: Part) -> Results:
        results, members, lines, before = self.commits.begin(part)
        if not members:
            return results
        call_key = self._call_key(members, lines)
        for parcel, answer in zip(members, self._send(members, lines, call_key), strict=True):
            results[parcel.id] = self._conclude(parcel, lines[parcel.id], answer, before[parcel.id])
        self.record((lines[parcel.id] for parcel in members), members)
        return results

    def _call_key(self, members: Part, lines: Lines) -> str:
        """By which the receiver can tell a repeat of the call. A deliberate resend has another."""
        marks = {f"{lines[parcel.id].digest}/{lines[parcel.id].resends}" for parcel in members}
        return digest(self.processor.pk, *sorted(marks))

    def _safe_together(self, members: Part, lines: Lines, results: Results) -> Part:
        """A receiver drops a repeat only under the same key, so a part in doubt goes whole or not at all."""
        if not self.resends:
            return members
        call_key = self._call_key(members, lines)
        for parcel in members:
            first_key = parcel.bundle or (call_key if self.kind.gathers else self._call_key([parcel], lines))
            if lines[parcel.id].state != KeyState.OPEN and first_key != call_key:
                problem = _("It may have arrived, and cannot go again in the same part.")
                results[parcel.id] = Unknown(problem, called=False)
        return [parcel for parcel in members if parcel.id not in results]

    def _send(self, members: Part, lines: Lines, call_key: str) -> Sequence[Receipt | Failure | Wait | None]:
        def make_calls() -> Sequence[Receipt | Failure]:
            line, calls = lines[members[0].id], self.kind.pieces(self.payloads[members[0].id])
            if len(calls) > 1 or pieces.are_begun(line):
                send = partial(self.kind.send, key=call_key)
                return [pieces.send(calls, line, send, partial(self.commits.save, line))]
            return self.kind.send_many([self.payloads[parcel.id] for parcel in members], call_key)

        try:
            return self.log.watch(self.kind, Purpose.SEND, members, self.payload_of, make_calls)
        except Exception as error:
            return [as_result(error, self.processor)] * len(members)

    def note_sent(self, parcel: Parcel, line: IdempotencyKey, receipt: Receipt) -> None:
        line.state, line.remote_id = KeyState.DONE, storable(receipt.remote_id)
        line.reply = line.reply if self.kind.gathers else receipt.reply
        ledger.note_replay(parcel, line)

    def _conclude(
        self, parcel: Parcel, line: IdempotencyKey, answer: Receipt | Failure | Wait | None, before: str
    ) -> Result:
        if isinstance(answer, Receipt):
            self.note_sent(parcel, line, answer)
            return self.sent(parcel, line)
        if self.resends and isinstance(answer, Conflict):
            answer = Unavailable(answer.message, uncertain=True)
        if not (isinstance(answer, Failure) and answer.uncertain):
            line.state = KeyState.OPEN if before == KeyState.OPEN else KeyState.UNKNOWN
            return answer
        line.state = KeyState.UNKNOWN
        if self.resends:
            return Unavailable(answer.message)
        return Unknown(_("It was sent, and may have arrived. %(error)s") % {"error": answer.message})
