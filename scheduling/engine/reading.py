"""Reading a polling source. Each page's records and its position are stored in one transaction."""

import math
from dataclasses import replace

from django.utils import timezone

from funnels import admission, deferred, tokens
from funnels.admission import Admitted
from funnels.models import Permit, Progress, Reason, Record, State
from funnels.parcels import Wait
from funnels.transitions import Landing
from processors.contract import Page, PollingSource
from processors.failures import PASSING, Broken, Failure, FailureClass
from reliability.accounting.outcomes import with_outcome
from reliability.delivery import rate_limits, retries
from reliability.delivery.calls import as_result
from reliability.two_way import reading as two_way
from scheduling.engine import handling, settling, walk
from scheduling.engine.batches import LONG_BATCH, local_size
from scheduling.engine.job import Job
from storage import turns
from storage.text import storable

LONGEST_LOG = 4000
# Deferred rows are admitted with nothing to do in between, so other funnels can write only between these batches.
DEFERRED_BATCH = 500


def read(job: Job, kind: PollingSource) -> None:
    run = job.run
    try:
        if walk.is_budgeted(job.processor) and (tokens.left_today(job.funnel) or 0) <= 0:
            raise Wait(tokens.renewal(job.funnel), Reason.BUDGET)
        _read_pages(job, kind)
        stopped_by = None
    except Exception as error:
        if (stopped_by := as_result(error, job.processor)) is None:
            job.more_to_read = True
            return
    # What was read goes on, whatever stopped the rest.
    read_something = bool(job.seen or run.carried) or run.streak > 1
    if stopped_by is None and run.error and not read_something:
        stopped_by = Broken(run.error)
    if isinstance(stopped_by, Failure):
        run.error = stopped_by.message
        if not (read_something and stopped_by.cls in PASSING):
            job.fault = stopped_by
    _tell_connection(job, stopped_by)
    with job.lease.fenced():
        if isinstance(stopped_by, Wait):
            run.warning = str(stopped_by.reason.label)
            job.note_progress(retry_at=stopped_by.until)
        elif stopped_by:
            if job.seen:
                job.note_working()
            job.note_fault(stopped_by, retry_at=retries.next_read(stopped_by, job.progress.faults_in_row))
        else:
            job.note_working()
            job.note_progress(last_read_at=timezone.now())
            if not job.more_to_read:
                job.note_progress(reading="", cancelled_unit="")
                _forget_cancelled_units(job, kind)


def _forget_cancelled_units(job: Job, kind: PollingSource) -> None:
    """Those that have been read to their end, since the same file may come again. A new Cancel has its own list."""
    if job.progress.cancelled_unread and not job.run.cancel_requested:
        unread = kind.unread_units(job.processor.pk)
        job.note_progress(cancelled_unread=[unit for unit in job.progress.cancelled_unread if unit in unread])


def _read_pages(job: Job, kind: PollingSource) -> None:
    room = job.room
    # Pages of equal size, so that the last one still fits into the run.
    pages = math.ceil(room / local_size(job))
    in_hand = False
    for page in kind.read(job.progress.position, room // pages):
        # Where a unit ended, only the next page shows whether there is more. It is read again next time.
        job.more_to_read = bool(job.seen) and _must_end(job, page, room, in_hand)
        unit = page.unit or page.ends
        if job.more_to_read or not (_admit_deferred(job, kind, but_for=unit) and _store(job, kind, page)):
            job.more_to_read = True
            return
        in_hand = page.more_in_hand
        if in_hand:
            turns.leave_a_gap()
        if page.unit and _must_end(job, page, room, in_hand):
            job.more_to_read = True
            return
    job.more_to_read = not _admit_deferred(job, kind)


def _must_end(job: Job, page: Page, room: int, in_hand: bool) -> bool:
    """Whether the run ends rather than take a page as large as this. It finishes a reply that it has begun."""
    if in_hand:
        return job.lease.should_stop
    return job.seen + len(page.arrivals) > room or job.must_stop()


def _store(job: Job, kind: PollingSource, page: Page) -> bool:
    run = job.run
    if kind.context.scheduled:
        # What is sent once a period goes by the slot's date, however late it is read.
        for arrival in page.arrivals:
            arrival.meta = {**arrival.meta, "date": kind.context.moment.date().isoformat()}
    with turns.patient(len(page.arrivals) >= LONG_BATCH), job.lease.fenced():
        if run.cancel_requested:
            return False
        admitted = _admit(job, kind, page)
        job.seen += len(page.arrivals)
        run.tokens += page.tokens
        run.error, run.warning = _add_line(run.error, page.problem), _add_line(run.warning, page.warning)
        tokens.spend(job.funnel, page.tokens)
        if page.on_stored:
            page.on_stored(run.pk, admitted.duplicates)
        job.progress.position, job.progress.reading = page.position, page.unit
        job.progress.save(update_fields=["position", "reading"])
        job.save_counters()
    return True


def _admit_deferred(job: Job, kind: PollingSource, but_for: str | None = None) -> bool:
    """Admit the rows that waited for the end of a unit which is no longer being read. False if it had to stop."""
    for unit in job.deferred_units - {but_for}:
        while unit in job.deferred_units:
            turns.leave_a_gap()
            with turns.patient(), job.lease.fenced():
                if job.lease.should_stop:
                    return False
                arrivals = deferred.take(job.processor, unit, DEFERRED_BATCH)
                _admit(job, kind, Page(arrivals, {}, ends=unit))
                job.save_counters()
            if len(arrivals) < DEFERRED_BATCH:
                job.deferred_units.remove(unit)
    return True


def _admit(job: Job, kind: PollingSource, page: Page) -> Admitted:
    run, landing = job.run, _landing(job, page)
    # For each page, since the opposite funnel may be saved during a long read.
    watcher = two_way.watcher_of(job.processor) if page.arrivals else None
    if page.arrivals and not watcher:
        two_way.forget(job.processor)
    if page.unit or page.ends in job.deferred_units:
        admitted = deferred.admit_page(job.processor, page, landing, watcher)
        if admitted.deferred:
            job.deferred_units.add(page.unit)
    else:
        admitted = admission.admit(job.processor, page.arrivals, landing, watcher=watcher)
    run.duplicates += admitted.duplicates
    if kind.repeat_means_sent and admitted.duplicates:
        originals = with_outcome(Record.objects.filter(pk__in=admitted.record_ids))
        run.already_sent += [vars(record)["result"] for record in originals].count("delivered")
    if landing.is_settled_at_once and admitted.parcels:
        settling.settle(job, admitted.parcels, handling.at_source(admitted.parcels))
    elif landing.state == State.PARKED:
        run.parked += len(admitted.parcels)
    return admitted


def _landing(job: Job, page: Page) -> Landing:
    run, progress = job.run, job.progress
    landing = Landing(sweeping=run.sweeps, caller=run.caller)
    unit = page.unit or page.ends
    if unit in progress.cancelled_unread:
        return Landing(permit=Permit.WITHDRAWN)
    if progress.cancelled_unit:
        if progress.cancelled_unit == unit:
            return Landing(permit=Permit.WITHDRAWN)
        if page.arrivals:
            Progress.objects.filter(pk=progress.pk).update(cancelled_unit="")
            progress.cancelled_unit = ""
    if job.funnel.hourly_limit:
        return replace(landing, state=State.PARKED)
    if walk.is_timed(job.processor) or walk.is_budgeted(job.processor):
        return landing
    # Nothing can hold them here, so they are passed on in the transaction that stores them.
    return replace(landing, is_settled_at_once=True)


def _tell_connection(job: Job, stopped_by: Failure | Wait | None) -> None:
    if not (connection_id := job.processor.connection_id) or isinstance(stopped_by, Wait):
        return
    if stopped_by and stopped_by.cls == FailureClass.RATE_LIMITED:
        rate_limits.pause(connection_id, stopped_by.retry_after)
    trouble = stopped_by if stopped_by and stopped_by.cls in (*PASSING, FailureClass.CREDENTIALS) else None
    rate_limits.note_health(connection_id, answered=stopped_by is None, failure=trouble)


def _add_line(log: str, line: str) -> str:
    return f"{log}\n{storable(str(line))}".strip()[:LONGEST_LOG] if line else log
