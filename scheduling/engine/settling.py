"""Settling a batch: outcomes, children, queue entries and counters, in the caller's fenced transaction.

The number of queries does not grow with the batch.
"""

from collections import deque
from collections.abc import Sequence

from django.utils import timezone
from django.utils.translation import gettext as _

from funnels import admission, parcels, transitions
from funnels.parcels import Parcel, Wait
from processors.contract import LocalStep, Outcome, Source, Step
from processors.failures import Failure, Invalid
from processors.gathering import Gathering
from reliability.delivery.calls import Results
from reliability.delivery.rate_limits import Paused
from scheduling.engine import at_once, events, gathering, handling
from scheduling.engine.job import Job
from scheduling.engine.settlement import Settlement
from storage import sql


def settle(job: Job, batch: Sequence[Parcel], results: Results) -> None:
    """Also settles the steps below that can handle their packets at once."""
    is_all_tried = all(results.get(each.id) for each in batch)
    below = at_once.StepsBelow(job, tried_through=batch[-1].id if is_all_tried else None)
    settle_with(below, batch, results)


def settle_with(below: at_once.StepsBelow, batch: Sequence[Parcel], results: Results) -> None:
    pending = deque([(below.job, batch, results)])
    unwritten: list[Settlement] = []
    while pending:
        current, batch, results = pending.popleft()
        settlement = _decide(current, batch, results)
        pending += below.handle(current, settlement.changes)
        unwritten.append(settlement)
        # An event's steps are written together, since its time depends on the number of statements.
        # That is safe because its records are new, so no step reads their packets.
        if not (pending and below.job.is_brief):
            _write(unwritten)
            unwritten = []


def _write(settlements: Sequence[Settlement]) -> None:
    for each in settlements:
        each.run.tokens += each.tokens
    brief_runs = [each.run for each in settlements if each.job.is_brief]
    for run in brief_runs:
        run.finished_at = timezone.now()
    if brief_runs:
        sql.add(brief_runs)
    transitions.write([each.changes for each in settlements])
    for each in settlements:
        each.write_consequences()


def _decide(job: Job, batch: Sequence[Parcel], results: Results) -> Settlement:
    kind = job.kind
    if job.run.cancel_requested and not (isinstance(kind, Step) and kind.calls_out):
        # Nothing has left Sluice and nothing was paid for, so Cancel can still stop the whole batch.
        results = {}
    if isinstance(kind, LocalStep):
        if handling.store(kind, job.processor, batch, results) and job.watchers:
            events.announce(job.watchers, kind.announced)
    elif isinstance(kind, Source):
        _readmit(job, batch, results)
    if isinstance(kind, Gathering):
        parcels.refresh_permissions(job.run, batch)
        batch = gathering.gather(job, kind, batch, results)
    elif batch[0].is_taken and _permission_matters(batch, results):
        parcels.refresh_permissions(job.run, batch)
    job.replay_ids.update(each.replay.id for each in batch if each.replay)
    settlement = Settlement(job)
    settlement.settle_parts(batch, results)
    settlement.note_success(results)
    for parcel in batch:
        result = results.get(parcel.id)
        if isinstance(result, Outcome):
            settlement.finish(parcel, result)
        elif isinstance(result, Failure):
            settlement.fail(parcel, result)
        elif isinstance(result, Paused):
            settlement.wait_out_pause(parcel, result)
        elif isinstance(result, Wait):
            settlement.park(parcel, result.until, result.reason)
        else:
            settlement.changes.hand_back(parcel)
    if isinstance(kind, Step) and kind.calls_out:
        job.calls.log.save(job.calls.log.take(batch))
    return settlement


def _permission_matters(batch: Sequence[Parcel], results: Results) -> bool:
    """It does only to a packet that may stay here, or that passes its own on to its children."""
    return any(
        each.sweeping or each.removed_part or each.replay or not isinstance(results.get(each.id), Outcome)
        for each in batch
    )


def _readmit(job: Job, batch: Sequence[Parcel], results: Results) -> None:
    """Records that were stored with a problem, and that a person has now reprocessed."""
    for parcel in batch:
        if "problem" in parcel.item.meta and isinstance(results.get(parcel.id), Outcome):
            try:
                if not admission.readmit(job.processor, parcel):
                    results[parcel.id] = Outcome(filtered=True, note=_("Once corrected, it was a duplicate."))
            except Invalid as failure:
                results[parcel.id] = failure
