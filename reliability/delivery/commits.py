"""The ledger's transactions around calls. Calls that are in flight together share them.

One thread stores whatever has gathered while it stored the last, and never waits for more. A caller waits until its
keys are begun. It does not wait for its outcome to be stored, but that is always stored before its next keys are
begun, or with them. So a crash leaves at most one call of each thread in doubt.
"""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import copy_context
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, NamedTuple, Protocol

from django import db

from funnels.leases import Lease, LeaseLost
from funnels.parcels import Parcel, Result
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

    def begin(self, parts: Sequence[Sequence[Parcel]]) -> list[Begun]: ...

    def save_outcomes(self, lines: Sequence[IdempotencyKey]) -> None: ...


@dataclass(slots=True, eq=False)
class _Start:
    part: Sequence[Parcel]
    stored: Future[Begun] = field(default_factory=Future)


@dataclass(slots=True, eq=False)
class _End:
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

    def begin(self, part: Sequence[Parcel]) -> Begun:
        """Returns once the keys are committed."""
        start = _Start(part)
        self._hand_in(start)
        return start.stored.result()

    def end(self, lines: Sequence[IdempotencyKey], called: Sequence[Parcel]) -> None:
        """The caller must not touch `lines` again. Look at `errors` when all calls are over."""
        self._hand_in(_End(lines, self.ledger.log.take(called), called))

    def save(self, line: IdempotencyKey) -> None:
        """For a line in the middle of its calls. Returns once it is committed."""
        stored: Future[None] = Future()
        self._hand_in(_End([line], stored=stored))
        stored.result()

    @contextmanager
    def shared(self, in_thread: Callable[[Callable[[], None]], None]) -> Iterator[None]:
        """Around the life of the threads that call. `in_thread` runs a function with a database connection."""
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
            jobs = [waiting.get()]
            while not waiting.empty():
                jobs.append(waiting.get())
            self._store([job for job in jobs if job])
            if None in jobs:
                return

    def _store(self, jobs: Sequence[_Start | _End]) -> None:
        """Each job gets its answer or its error. Nothing is raised, since callers would then wait for ever."""
        starts = [job for job in jobs if isinstance(job, _Start)]
        ends = [job for job in jobs if isinstance(job, _End)]
        try:
            begun = self._commit(starts, ends) if starts else self._insist(ends)
        except BaseException as error:
            if starts and isinstance(error, DATABASE_AWAY):
                self._fail(starts, error)
                self._store(ends)
            elif len(jobs) > 1 and not _ends_run(error):
                # It may be one record's fault, so each tries alone, the outcomes first.
                for job in sorted(jobs, key=lambda each: isinstance(each, _Start)):
                    self._store([job])
            else:
                self._fail(jobs, error)
        else:
            for start, answer in zip(starts, begun, strict=True):
                start.stored.set_result(answer)
            for end in ends:
                if end.stored:
                    end.stored.set_result(None)

    def _insist(self, ends: Sequence[_End]) -> list[Begun]:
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

    def _commit(self, starts: Sequence[_Start], ends: Sequence[_End]) -> list[Begun]:
        ledger = self.ledger
        with ledger.ledger_locked():
            if ends:
                ledger.save_outcomes([line for end in ends for line in end.lines])
                ledger.log.save([tried for end in ends for tried in end.tried])
            if not starts or ledger.lease.should_stop:
                return [Begun({}, [], {}, {}) for _start in starts]
            return ledger.begin([start.part for start in starts])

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
