"""Working a batch, outside any transaction."""

from collections.abc import Sequence

from django.utils.translation import gettext as _

from funnels import parts, replaying
from funnels.leases import Halt
from funnels.models import Processor
from funnels.parcels import Parcel, Result, Sent
from processors.contract import LocalStep, Outcome, Step
from processors.failures import Broken, Failure, Internal
from processors.gathering import Gathering
from reliability.delivery import deliveries
from reliability.delivery.calls import Results, as_result
from scheduling.engine import limits, walk
from scheduling.engine.batches import SUSPECT
from scheduling.engine.job import Job


def handle(job: Job, batch: Sequence[Parcel]) -> Results:
    """A result for each packet that was tried."""
    results: Results = {}
    replaying.recall(job.processor, batch)
    for parcel in batch:
        if parcel.interruptions >= SUSPECT + 2:
            results[parcel.id] = Internal(_("This record stopped its worker twice when handled alone."))
    try:
        going = limits.in_time(job, [parcel for parcel in batch if parcel.id not in results], results)
    except Halt:
        return results
    going = limits.in_pace(job, limits.in_budget(job, going, results), results)
    kind = job.kind
    if not isinstance(kind, Step):
        return results | at_source(going)
    if not kind.calls_out:
        return results | _locally(job, kind, going)
    job.calls.begin_batch()
    if delivery := deliveries.of(kind, job.processor):
        results |= delivery.deliver(going, job.calls)
    else:
        results |= job.calls.read(kind, going)
    job.calls.end_batch()
    return results


def at_source(batch: Sequence[Parcel]) -> Results:
    return {parcel.id: walk.at_source(parcel) for parcel in batch}


def _locally(job: Job, kind: Step, batch: Sequence[Parcel]) -> Results:
    results: Results = {}
    processor, lease = job.processor, job.lease
    kind.begin_batch([parcel.item for parcel in batch])
    for parcel in batch:
        if lease.should_stop or ((lease.is_wanted or kind.batch_is_full) and results):
            break
        results[parcel.id] = handle_one(kind, parcel, processor)
    return results


def handle_one(kind: Step, parcel: Parcel, processor: Processor) -> Result:
    if parcel.branch and walk.is_removal(parcel):
        # It is judged when the batch is settled, under the lock.
        return Outcome(branch="removed")
    if parcel.direct and isinstance(kind, Gathering):
        return Outcome()
    try:
        return kind.handle(parcel.item)
    except Exception as error:
        return as_result(error, processor)


def store(kind: LocalStep, processor: Processor, batch: Sequence[Parcel], results: Results) -> bool:
    """Have the step write the parcels that it has handled, in the caller's transaction. False if there were none."""
    handled = {parcel.id: result for parcel in batch if isinstance(result := results.get(parcel.id), Outcome)}
    if kind.keeps_keys:
        for parcel_id, end in parts.overtaken(processor, [each for each in batch if each.id in handled]).items():
            results[parcel_id] = end
            del handled[parcel_id]
    elif kind.delivers:
        for parcel in batch:
            if parcel.earlier and handled.pop(parcel.id, None):
                results[parcel.id] = Sent(note=_("Already sent."), repeat=True)
    pairs = [(parcel.item, handled[parcel.id]) for parcel in batch if parcel.id in handled]
    if pairs:
        kind.store([item for item, _outcome in pairs], [outcome for _item, outcome in pairs])
    return bool(pairs)


def cannot_work(error: Exception, processor: Processor) -> Broken:
    """What it means that the processor's kind could not be built."""
    failure = as_result(error, processor)
    return Broken(failure.message if isinstance(failure, Failure) else error)
