"""Taking the next batch of packets. Call this inside the lease's fence."""

from functools import partial

from django.db.models import F

from funnels import packets, parcels, transitions
from funnels.models import Reason, State
from funnels.parcels import Parcel
from processors.contract import Effect, Send, Step
from processors.failures import FailureClass
from scheduling.engine.job import Job
from storage import bulk

LOCAL_BATCH = 2000
# A run gives way only between batches, so one that may have to takes short ones.
CROWDED_BATCH = 500
CALLING_BATCH = 400
# Storing this many holds SQLite's write lock long enough to delay an event.
LONG_BATCH = 200
LONG_BATCH_SIZE = 1024 * 1024
# After this many interruptions a packet goes alone, to find the one that kills its worker.
SUSPECT = 2


def is_long(batch: list[Parcel]) -> bool:
    return len(batch) >= LONG_BATCH or sum(parcel.size for parcel in batch) >= LONG_BATCH_SIZE


def take(job: Job, batch: list[Parcel]) -> None:
    """For a batch that is handled outside this transaction."""
    transitions.take([parcel.id for parcel in batch], job.run)
    for parcel in batch:
        parcel.is_taken = True


def load(job: Job) -> list[Parcel]:
    ready = partial(packets.ready, job.processor, job.run.caller)
    if job.progress.fault == FailureClass.CREDENTIALS:
        # A probe: one packet, and not the one that was refused last.
        batch = parcels.load(ready().order_by(F("refused_at").asc(nulls_first=True), "id"), 1)
    elif 0 < job.taken < _size(job) and not job.run.caller and not packets.any_ready(job.processor):
        # After a short batch there is seldom more, and this is the cheaper question.
        return []
    else:
        limit = min(_size(job), job.room - job.taken)
        # A report's rows leave together, however large they are.
        batch = parcels.load_ready(job.processor, job.run.caller, limit, any_size=_is_report(job))
    if not batch:
        return batch
    job.has_suspects = job.has_suspects or any(parcel.interruptions for parcel in batch)
    if batch[0].interruptions >= SUSPECT:
        batch = batch[:1]
    else:
        batch = [parcel for parcel in batch if parcel.interruptions < SUSPECT]
    ids = [parcel.id for parcel in batch]
    if bundles := {parcel.bundle for parcel in batch if parcel.bundle}:
        # A bulk part goes again with the members that it had.
        batch += parcels.load(ready().filter(bundle__in=bundles).exclude(pk__in=bulk.among(ids)).order_by("id"))
    if _is_report(job) and not job.taken:
        # Or a newcomer would go as the whole report while the other rows wait for their retry.
        retrying = packets.at([job.processor], State.PARKED).filter(reason=Reason.RETRY)
        batch = sorted(batch + parcels.load(retrying), key=lambda parcel: parcel.id)
    return batch


def _is_report(job: Job) -> bool:
    return isinstance(job.kind, Send) and job.kind.gathers


def _size(job: Job) -> int:
    kind = job.kind
    if _is_report(job):
        return job.room
    if isinstance(kind, Effect) and kind.part_size > 1:
        return job.calls.pace.part_size(kind) * job.processor.parallel_calls
    return CALLING_BATCH if isinstance(kind, Step) and kind.calls_out else local_size(job)


def local_size(job: Job) -> int:
    return CROWDED_BATCH if job.run.is_crowded else LOCAL_BATCH
