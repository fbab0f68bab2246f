"""The ledger's transactions around calls. Calls that are in flight together share them.

One thread stores whatever has gathered while it stored the last, and never waits for more. A caller waits until its
keys are begun. It does not wait for its outcome to be stored, but that is always stored before its next keys are
begun, or with them. So a crash leaves at most one call of each thread in doubt, unless keys were begun `ahead`.
"""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import copy_context
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, Protocol

from django import db

from funnels.leases import Lease, LeaseLost
from funnels.parcels import Parcel, Result
from reliability.delivery import ahead
from reliability.evidence.calls import CallLog, Tried
from reliability.models import IdempotencyKey

logger = logging.getLogger(__name__)
DATABASE_AWAY = (db.OperationalError, db.InterfaceError)


class Begun(NamedTuple):
    """A part whose keys are begun. The dictionaries are by parcel id."""

    # Of the parcels that turned out to need no call.
    results: dict[int, Result]
    members: Sequence[Parcel]
    lines: dict[int, IdempotencyKey]
    # What the members' lines said until now.
    before: dict[int, Any]


class Ledger(Protocol):
    lease: Lease
    log: CallLog

    def ledger_locked(self) -> AbstractContextManager[None]: ...

    def may_begin_ahead(self, part: Sequence[Parcel]) -> bool: ...

    def begin(self, parts: Sequence[Sequence[Parcel]]) -> list[Begun]: ...

    def save_outcomes(self, lines: Sequence[IdempotencyKey]) -> None: ...


@dataclass(slots=True, eq=False)
class _Start:
    """A part whose keys are to be begun."""

    part: Sequence[Parcel]
    stored: Future[Begun] = field(default_factory=Future)


@dataclass(slots=True, eq=False)
class _End:
    """Lines to be saved, with the log of the calls that changed them."""

    lines: Sequence[IdempotencyKey]
    tried: Sequence[Tried] = ()
    called: Sequence[Parcel] = ()
    # Only if someone waits for it.
    stored: Future[None] | None = None


class Commits:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        # By parcel id, why its outcome could not be stored.
        self.errors: dict[int, BaseException] = {}
        self._waiting: SimpleQueue[_Start | _End | None] | None = None
        self._upcoming = ahead.Upcoming([])
        # By the id of a part's first parcel. Whoever pops one must call it or give it back.
        self._begun_ahead: dict[int, Begun] = {}
        # Outcomes that wait for the transaction which begins the next keys.
        self._unhurried: deque[_End] = deque()

    def begin(self, part: Sequence[Parcel]) -> Begun:
        """Returns once the keys are committed."""
        if begun := self._begun_ahead.pop(part[0].id, None):
            return begun
        start = _Start(part)
        self._hand_in(start)
        return start.stored.result()

    def end(self, lines: Sequence[IdempotencyKey], called: Sequence[Parcel]) -> None:
        """The caller must not touch `lines` again. Look at `errors` when all calls are over."""
        end = _End(lines, self.ledger.log.take(called), called)
        self._upcoming.calls_made += 1
        if self._begun_ahead:
            self._unhurried.append(end)
        else:
            self._hand_in(end)

    def save(self, line: IdempotencyKey) -> None:
        """For a line in the middle of its calls. Returns once it is committed."""
        stored: Future[None] = Future()
        self._hand_in(_End([line], stored=stored))
        stored.result()

    @contextmanager
    def shared(self, parts: Sequence[ahead.Part], in_thread: Callable[[Callable[[], None]], None]) -> Iterator[None]:
        """Around the life of the threads that call. `in_thread` runs a function with a database connection."""
        self._upcoming = ahead.Upcoming([part for part in parts if self.ledger.may_begin_ahead(part)])
        waiting = self._waiting = SimpleQueue()
        with ThreadPoolExecutor(1) as pool:
            writer = pool.submit(copy_context().run, in_thread, lambda: self._keep_storing(waiting))
            try:
                yield
            finally:
                waiting.put(None)
                self._waiting = None
        writer.result()

    def _hand_in(self, job: _Start | _End) -> None:
        if self._waiting is None:
            self._store([job])
        else:
            self._waiting.put(job)

    def _keep_storing(self, waiting: SimpleQueue[_Start | _End | None]) -> None:
        while True:
            try:
                jobs = [waiting.get(timeout=2 * ahead.SECONDS)]
            except Empty:
                jobs = []
            while not waiting.empty():
                jobs.append(waiting.get())
            is_over = None in jobs
            to_store = [job for job in jobs if job and not self._was_begun_meanwhile(job)]
            to_store += [self._unhurried.popleft() for _end in range(len(self._unhurried))]
            # With no job for so long, the calls have slowed down. Other runs must not wait for these keys.
            if is_over or not jobs:
                to_store += self._given_back()
            due = [job.part for job in to_store if isinstance(job, _Start)]
            self._store(to_store, self._upcoming.take_beside(due, len(self._begun_ahead)))
            if is_over:
                return

    def _was_begun_meanwhile(self, job: _Start | _End) -> bool:
        """If so, it gets its answer here."""
        if not (isinstance(job, _Start) and (begun := self._begun_ahead.pop(job.part[0].id, None))):
            return False
        job.stored.set_result(begun)
        return True

    def _given_back(self) -> list[_End]:
        """The keys that were begun ahead and have not been called, as they were before."""
        ends = []
        for first_id in list(self._begun_ahead):
            if begun := self._begun_ahead.pop(first_id, None):
                for parcel in begun.members:
                    vars(begun.lines[parcel.id]).update(begun.before[parcel.id])
                ends.append(_End([begun.lines[parcel.id] for parcel in begun.members]))
        return ends

    def _store(self, jobs: Sequence[_Start | _End], early: Sequence[ahead.Part] = ()) -> None:
        """Each job gets its answer or its error. Nothing is raised, since callers would then wait for ever.

        The `early` parts are begun ahead, in the same transaction.
        """
        starts = [job for job in jobs if isinstance(job, _Start)]
        ends = [job for job in jobs if isinstance(job, _End)]
        try:
            parts = [*(start.part for start in starts), *early]
            begun = self._commit(parts, ends) if parts else self._commit_patiently(ends)
        except BaseException as error:
            if starts and isinstance(error, DATABASE_AWAY):
                self._fail(starts, error)
                self._store(ends)
            elif len(jobs) + len(early) > 1 and not _ends_run(error):
                # It may be one record's fault, so each tries alone, the outcomes first.
                for job in sorted(jobs, key=lambda each: isinstance(each, _Start)):
                    self._store([job])
            else:
                self._fail(jobs, error)
        else:
            self._begun_ahead.update(zip((part[0].id for part in early), begun[len(starts) :], strict=True))
            for start, answer in zip(starts, begun, strict=False):
                start.stored.set_result(answer)
            for end in ends:
                if end.stored:
                    end.stored.set_result(None)

    def _commit_patiently(self, ends: Sequence[_End]) -> list[Begun]:
        """It is worth waiting out a restart of the database to store what calls came to."""
        lease = self.ledger.lease
        while ends:
            try:
                return self._commit([], ends)
            except DATABASE_AWAY as error:
                logger.warning("Run %s could not store an outcome, and will try again: %s", lease.run.pk, error)
                db.connection.close()
                time.sleep(0.5)
                lease.check()
        return []

    def _commit(self, parts: Sequence[ahead.Part], ends: Sequence[_End]) -> list[Begun]:
        ledger = self.ledger
        with ledger.ledger_locked():
            if ends:
                ledger.save_outcomes([line for end in ends for line in end.lines])
                ledger.log.save([tried for end in ends for tried in end.tried])
            if not parts or ledger.lease.should_stop:
                return [Begun({}, [], {}, {}) for _part in parts]
            return ledger.begin(parts)

    def _fail(self, jobs: Sequence[_Start | _End], error: BaseException) -> None:
        if _ends_run(error):
            self.ledger.lease.stop()
        for job in jobs:
            if job.stored:
                job.stored.set_exception(error)
            elif isinstance(job, _End):
                self.errors |= {parcel.id: error for parcel in job.called}


def _ends_run(error: BaseException) -> bool:
    return isinstance(error, LeaseLost) or not isinstance(error, Exception)
