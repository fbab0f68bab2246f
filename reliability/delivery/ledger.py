"""The idempotency ledger: what blind sends and upserts share."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext as _

from funnels import packets
from funnels.leases import Lease
from funnels.models import Permit, Processor, Reason, Run
from funnels.parcels import Parcel, Result, Sent, Wait
from processors.contract import Effect, Receipt
from reliability import queries
from reliability.delivery.calls import Calls, Part, Results, as_result
from reliability.delivery.commits import Begun, Commits
from reliability.delivery.pace import Pace
from reliability.evidence.calls import CallLog
from reliability.models import IdempotencyKey
from storage.text import digest, storable

KeyState = IdempotencyKey.State
BUSY_WAIT = timedelta(seconds=5)
# By parcel id, this step's line for it.
Lines = dict[int, IdempotencyKey]


def busy() -> Wait:
    return Wait(timezone.now() + BUSY_WAIT, Reason.BUSY)


def note_replay(parcel: Parcel, line: IdempotencyKey) -> None:
    if parcel.replay:
        line.replay_id = parcel.replay.id


class Delivery:
    """Takes one batch through an effect. A subclass says what a key is, and what to do under it."""

    # The run that delivers. A dry run, which only foresees, has none.
    lease: Lease
    pace: Pace
    log: CallLog
    commits: Commits

    def __init__(self, kind: Effect, processor: Processor) -> None:
        self.effect, self.processor = kind, processor
        self.run_id: int | None = None
        self.payloads: dict[int, Any] = {}
        self.keys: dict[int, str] = {}

    def key_of(self, parcel: Parcel) -> str:
        raise NotImplementedError

    def payload_of(self, parcel: Parcel) -> Any:
        return self.payloads[parcel.id]

    def sift(self, parcels: Sequence[Parcel], lines: Lines, results: Results) -> list[Parcel]:
        """Those of `parcels` that need a call. The others get the results that the ledger already gives."""
        raise NotImplementedError

    def note_sent(self, parcel: Parcel, line: IdempotencyKey, receipt: Receipt) -> None:
        """Change `line`, in memory, to say that the receiver has taken the parcel."""
        raise NotImplementedError

    def parts(self, parcels: Sequence[Parcel]) -> Sequence[Part]:
        size = self.pace.part_size(self.effect)
        return [parcels[start : start + size] for start in range(0, len(parcels), size)]

    def may_begin_ahead(self, part: Part) -> bool:
        """See `ahead`."""
        return False

    def begin(self, parts: Sequence[Part]) -> list[Begun]:
        """Mark the keys of each part's call as begun, and save them. The ledger is locked."""
        raise NotImplementedError

    def call(self, part: Part) -> Results:
        raise NotImplementedError

    def first_of_each_key(self, parcels: Sequence[Parcel]) -> list[Parcel]:
        first: dict[str, Parcel] = {}
        for parcel in parcels:
            first.setdefault(self.keys[parcel.id], parcel)
        return list(first.values())

    def prepare(self, parcels: Sequence[Parcel]) -> Results:
        """Work out each parcel's key and payload. Returns the results of those for which that fails."""
        results: Results = {}
        for parcel in parcels:
            try:
                self.keys[parcel.id] = storable(self.key_of(parcel))
                self.payloads[parcel.id] = self.effect.prepare(parcel.item)
            except Exception as error:
                results[parcel.id] = as_result(error, self.processor)
        return results

    def foresee(self, parcels: Sequence[Parcel]) -> Results:
        """What `deliver` would give if the receiver took every call. It makes none, and stores nothing."""
        results = self.prepare(parcels)
        lines = self.lines([parcel for parcel in parcels if parcel.id not in results])
        while left := [parcel for parcel in parcels if parcel.id not in results]:
            for parcel in self.first_of_each_key(self.sift(left, lines, results)):
                self.note_sent(parcel, lines[parcel.id], Receipt("dry-run", {}))
                results[parcel.id] = self.sent(parcel, lines[parcel.id])
        return results

    def deliver(self, parcels: Sequence[Parcel], calls: Calls) -> Results:
        self.lease, self.run_id = calls.lease, calls.lease.run.pk
        self.pace, self.log, self.commits = calls.pace, calls.log, Commits(self)
        results = self.prepare(parcels)
        # In rounds, so that one key is never in two calls at once.
        while left := [parcel for parcel in parcels if parcel.id not in results]:
            this_round = self.first_of_each_key(self.needing_calls(left, results))
            results |= calls.make(self.parts(this_round), self._signed_in_call, self.commits)
            results |= self._not_stored()
            if any(parcel.id not in results for parcel in this_round):
                break
        return results

    def _not_stored(self) -> Results:
        """The results of those whose outcome could not be stored. Raises an error that concerns the whole run."""
        results: Results = {}
        while self.commits.errors:
            parcel_id, error = self.commits.errors.popitem()
            if not isinstance(error, Exception):
                raise error
            results[parcel_id] = as_result(error, self.processor)
        return results

    def _signed_in_call(self, part: Part) -> Results:
        # Before the keys are begun, so that a crash while a token is fetched leaves none of them in doubt.
        if service := self.effect.context.service:
            service.sign_in()
        if not (replayed := [parcel.id for parcel in part if parcel.replay]):
            return self.call(part)
        # A replay's Cancel does not stop the run, which may have other records too.
        with self.lease.fenced():
            stopped = set(packets.by_id(replayed).filter(permit=Permit.WITHDRAWN).values_list("pk", flat=True))
        going = [parcel for parcel in part if parcel.id not in stopped]
        return {**dict.fromkeys(stopped), **(self.call(going) if going else {})}

    def needing_calls(self, parcels: Sequence[Parcel], results: Results) -> list[Parcel]:
        """A first look at a whole round, so that what needs no call takes no turn under the rate limit."""
        return self.sift(parcels, self.lines(parcels), results)

    def lines(self, parcels: Sequence[Parcel]) -> Lines:
        """Each parcel's line; unsaved where the ledger has none."""
        digests = {digest(self.keys[parcel.id]) for parcel in parcels}
        return self.own_lines(parcels, queries.lines_of_step(self.processor.pk or 0, digests))

    def own_lines(self, parcels: Sequence[Parcel], stored: Iterable[IdempotencyKey]) -> Lines:
        found = {line.digest: line for line in stored if line.processor_id == self.processor.pk}
        lines = {}
        for parcel in parcels:
            key_digest = digest(self.keys[parcel.id])
            if key_digest not in found:
                found[key_digest] = queries.new_line(self.processor.pk, key_digest)
            lines[parcel.id] = found[key_digest]
            lines[parcel.id].key = self.keys[parcel.id]
        return lines

    def other_live_runs(self, lines: Iterable[IdempotencyKey]) -> set[int]:
        """The runs that are in the middle of a call under one of these lines."""
        holders = {line.run_id or 0 for line in lines if line.state == KeyState.BEGUN} - {self.run_id}
        return set(Run.objects.live().filter(pk__in=holders).values_list("pk", flat=True)) if holders else set()

    def mark_begun(self, parcel: Parcel, line: IdempotencyKey) -> None:
        line.state, line.run_id = KeyState.BEGUN, self.run_id
        line.packet_id, line.record_id = parcel.id, parcel.record_id
        note_replay(parcel, line)

    def sent(self, parcel: Parcel, line: IdempotencyKey, *, repeat: bool = False, superseded: bool = False) -> Result:
        try:
            made = self.effect.after(parcel.item, Receipt(line.remote_id, line.reply))
        except Exception as error:
            return as_result(error, self.processor)
        if not (repeat or superseded):
            return Sent(made.data, note=made.note, tokens=made.tokens, remote_id=line.remote_id)
        note = _("Superseded by a newer revision.") if superseded else _("Already sent.")
        return Sent(made.data, note=note, remote_id=line.remote_id, repeat=True, superseded=superseded)

    def ledger_locked(self) -> AbstractContextManager[None]:
        return self.lease.fenced()

    def record(self, lines: Iterable[IdempotencyKey], called: Sequence[Parcel]) -> None:
        """Have what the calls came to stored."""
        self.commits.end(list(lines), called)

    def save_outcomes(self, lines: Sequence[IdempotencyKey]) -> None:
        save(lines)


def save(lines: Iterable[IdempotencyKey]) -> None:
    now = timezone.now()
    distinct = {(line.processor_id, line.digest): line for line in lines}
    for line in distinct.values():
        line.updated_at = now
    queries.save_lines(distinct.values())


def results_of(part: Part, results: Results) -> Results:
    return {parcel.id: results[parcel.id] for parcel in part if parcel.id in results}
