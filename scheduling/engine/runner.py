"""One run, from its claim to what follows it."""

import logging

from django.utils import timezone

from funnels import log_context, packets
from funnels.leases import Lease, LeaseLost
from funnels.models import Run, Status
from funnels.parcels import Parcel
from processors.contract import LocalStep, PollingSource
from processors.templates import local_time
from reliability.delivery import retries
from reliability.delivery.calls import Results
from scheduling.engine import at_once, batches, events, following, handling, limits, reading, settling
from scheduling.engine.job import COUNTERS, Job
from storage import sql, turns

logger = logging.getLogger(__name__)


def perform(run: Run) -> Run | None:
    """Do a run that this process has claimed. In a sync pass, returns the next, already started.

    If the database fails, the error is raised and the run is left to the rescue.
    """
    with log_context.inside(run), local_time(run.funnel.zone), Lease(run) as lease:
        job = Job(run, lease)
        try:
            _prepare(job)
            if run.reads and not job.fault and isinstance(job.kind, PollingSource):
                reading.read(job, job.kind)
            following_run = _work(job)
            log(run)
            return following_run
        except LeaseLost:
            logger.warning("Run %s of funnel %s lost its lease, and has stopped.", run.pk, run.funnel.slug)
            return None


def log(run: Run) -> None:
    for each in (run, *run.followers):
        with log_context.inside(each):
            logger.info("Run %s: handled %s, failed %s.", each.status, each.handled, each.failed)


def _prepare(job: Job) -> None:
    try:
        if isinstance(job.kind, LocalStep) and job.kind.announces_to:
            job.watchers = events.listening(job.kind.announces_to)
    except Exception as error:
        job.fault = handling.cannot_work(error, job.processor)
        if job.processor.polls:
            with job.lease.fenced():
                job.note_fault(job.fault)


def _work(job: Job) -> Run | None:
    batch: list[Parcel] = []
    results: Results = {}
    is_first, is_long = True, False
    watching_funnels = [source.funnel_id for source in job.watchers]
    while True:
        # One transaction settles a batch, and takes the next or ends the run.
        with turns.urgent(), turns.patient(is_long), job.lease.fenced(*watching_funnels):
            taken_before = job.taken
            if batch:
                settling.settle(job, batch, results)
            elif is_first and not (job.fault or job.lease.should_stop):
                limits.release_share(job)
            wants_more = not job.fault and job.taken < job.room and not job.must_stop()
            batch = batches.load(job) if wants_more else []
            if not batch:
                return _finish(job, drained=wants_more)
            is_first, is_long = False, batches.is_long(batch)
            results = at_once.handle_own(job, batch)
            if results:
                settling.settle(job, batch[: len(results)], results)
                batch = []
                if not (job.run.caller or packets.any_ready(job.processor)):
                    return _finish(job, drained=True)
            else:
                batches.take(job, batch)
            if job.taken > taken_before:
                job.save_counters()
        if batch:
            results = handling.handle(job, batch)
        else:
            turns.leave_a_gap()


def _finish(job: Job, *, drained: bool) -> Run | None:
    run, now = job.run, timezone.now()
    if run.cancel_requested:
        run.status = Status.CANCELLED
    else:
        run.status = Status.FAILED if job.fault else Status.SUCCEEDED
    run.finished_at, run.lease_until = now, None
    if job.fault:
        run.error = job.fault.message
        if not job.processor.polls:
            job.note_fault(job.fault, retry_at=now + retries.PROBE_EVERY)
    sql.save(run, [*COUNTERS, "error", "warning", "status", "finished_at", "lease_until"])
    return following.follow(job, drained=drained)
