"""Making a batch's calls: several at once, within the rate limit, and none once the service keeps failing."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import copy_context
from datetime import datetime
from queue import Empty, SimpleQueue

from django import db
from django.utils import timezone
from django.utils.translation import gettext as _

from funnels.leases import Halt, Lease, LeaseLost
from funnels.models import Processor, Reason
from funnels.parcels import Parcel, Result, Sent, Wait
from processors.contract import Outcome, Step
from processors.failures import Failure, FailureClass, Internal, Postponed, Unavailable
from reliability.delivery import rate_limits
from reliability.delivery.commits import DATABASE_AWAY, Commits
from reliability.delivery.pace import Pace
from reliability.evidence.calls import CallLog, settings_for
from reliability.models import Purpose
from storage.postgresql.sharing import SharedConnection

logger = logging.getLogger(__name__)
# After this many calls in a row without an answer, the run's other records fail without a call.
BREAKER = 5
# A batch starts no call after this long, so that slow work is settled, and seen, as it goes.
BATCH_SECONDS = 5.0
_NOT_ANSWERING = (FailureClass.UNAVAILABLE, FailureClass.UNKNOWN)
_FAILS_RUN = (FailureClass.CREDENTIALS, FailureClass.BROKEN)

Results = dict[int, Result]
Part = Sequence[Parcel]


def as_result(error: Exception, processor: Processor) -> Failure | Wait | None:
    """What an exception from a kind means for its packet. Re-raises one that concerns the whole run."""
    if isinstance(error, (LeaseLost, *DATABASE_AWAY)):
        raise error
    if isinstance(error, Halt):
        return None
    if isinstance(error, Failure | Wait):
        return error
    if isinstance(error, Postponed):
        return Wait(error.until, Reason.DOUBT)
    logger.error("A bug in kind %s, processor %s.", processor.kind, processor.pk, exc_info=error)
    return Internal(
        _("Sluice met an error of its own (%(type)s). The log has the traceback.") % {"type": type(error).__name__},
        uncertain=True,
    )


class Calls:
    """The calls of one run."""

    def __init__(self, processor: Processor, lease: Lease) -> None:
        self.processor, self.lease = processor, lease
        self.gate = rate_limits.Gate(processor.connection_id, lease.check, lease.sleep)
        self.pace = Pace(processor.connection, self.gate)
        self.log = CallLog(processor)
        # When the latest call that got through was started.
        self.last_ok_at: datetime | None = None
        # Tokens that the budget still allows, if there is one.
        self.tokens_left: int | None = None
        self._lock = threading.Lock()
        self._failures_in_row = 0
        self._has_called = False
        # The rest is about the present batch.
        self._deadline = 0.0
        self._answered = False
        # A call has met a failure that stops the step, such as refused credentials.
        self._cannot_work = False
        # The service's latest failure, unless a call has got through since.
        self._trouble: Failure | None = None

    def begin_batch(self) -> None:
        # A refusal that failed the run leaves no next batch. One that was the record's own must not hold it.
        self._cannot_work = False
        self._deadline, self._answered, self._trouble = 0.0, False, None

    def end_batch(self) -> None:
        self.pace.end_batch()
        if self.processor.connection_id:
            rate_limits.note_health(self.processor.connection_id, answered=self._answered, failure=self._trouble)

    def read(self, kind: Step, parcels: Sequence[Parcel]) -> Results:
        """For a step that calls out and changes nothing. Its log is stored when the batch is settled."""

        def asked(parcel: Parcel) -> object:
            return settings_for(self.processor, parcel.item)

        def call(part: Part) -> Results:
            [parcel] = part
            [outcome] = self.log.watch(kind, Purpose.READ, part, asked, lambda: [kind.handle(parcel.item)])
            return {parcel.id: outcome}

        return self.make([[parcel] for parcel in parcels], call)

    def make(self, parts: Sequence[Part], call: Callable[[Part], Results], commits: Commits | None = None) -> Results:
        """Apply `call` to each part. Parts that are not reached have no result, and keep waiting."""
        # Counted from the first call, or a batch that is slow to prepare would never make one.
        self._deadline = self._deadline or time.monotonic() + BATCH_SECONDS
        pending: SimpleQueue[Part] = SimpleQueue()
        for part in parts:
            pending.put(part)
        results: Results = {}

        def work() -> None:
            while self._may_start():
                try:
                    part = pending.get_nowait()
                except Empty:
                    return
                results.update(self._make_one(part, call))

        def in_thread(task: Callable[[], None]) -> None:
            try:
                with shared.borrowed():
                    task()
            except BaseException:
                self.lease.stop()
                raise
            finally:
                db.connection.close()

        threads = min(self.processor.parallel_calls, len(parts))
        if threads <= 1 or self.processor.traits.calls_in_turn:
            work()
            return results
        # This thread only waits meanwhile, and the ledger's transactions would take turns anyway.
        shared = SharedConnection.of_this_thread()
        with commits.shared(parts, in_thread) if commits else nullcontext(), ThreadPoolExecutor(threads) as pool:
            try:
                # Each thread needs the run's log context, and its zone for templates.
                for future in [pool.submit(copy_context().run, in_thread, work) for _thread in range(threads)]:
                    future.result()
            except BaseException:
                self.lease.stop()
                raise
        return results

    def _may_start(self) -> bool:
        in_budget = self.tokens_left is None or self.tokens_left > 0
        # It gives way only once it has made a call, or it might never make one.
        gives_way = self.lease.is_wanted and self._has_called
        must_stop = self._cannot_work or gives_way or self.lease.should_stop
        return in_budget and not must_stop and time.monotonic() <= self._deadline

    def _make_one(self, part: Part, call: Callable[[Part], Results]) -> Results:
        if self._failures_in_row >= BREAKER:
            skipped = Unavailable(_("Not tried: the service had just failed five times in a row."), called=False)
            return {parcel.id: skipped for parcel in part}
        started = timezone.now()
        try:
            self.gate.enter()
            results = call(part)
        except Exception as error:
            results = dict.fromkeys((parcel.id for parcel in part), as_result(error, self.processor))
        self._has_called = True
        self._note_results(list(results.values()), started)
        return results

    def _note_results(self, results: list[Result], started: datetime) -> None:
        failures = [each for each in results if isinstance(each, Failure) and each.called]
        passed = any(isinstance(each, Outcome) and not (isinstance(each, Sent) and each.repeat) for each in results)
        limited = next((each for each in failures if each.cls == FailureClass.RATE_LIMITED), None)
        if limited:
            self.gate.pause(limited.retry_after)
        with self._lock:
            if self.tokens_left is not None:
                self.tokens_left -= sum(each.tokens for each in results if isinstance(each, Outcome | Failure))
            self._cannot_work |= any(each.cls in _FAILS_RUN for each in failures)
            if passed:
                self.last_ok_at = max(started, self.last_ok_at or started)
                self._answered, self._trouble = True, None
            if trouble := next((each for each in failures if each.cls in (*_NOT_ANSWERING, *_FAILS_RUN)), limited):
                self._trouble = trouble
            if self._failures_in_row < BREAKER and (passed or failures):
                silent = not passed and any(each.cls in _NOT_ANSWERING for each in failures)
                self._failures_in_row = self._failures_in_row + 1 if silent else 0
