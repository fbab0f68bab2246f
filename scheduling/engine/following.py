"""What follows a run: a repeat, the cascade, or the next step of a sync pass. Part of its last transaction."""

from dataclasses import replace
from datetime import timedelta

from django.utils import timezone

from funnels import packets, transitions
from funnels.graph import Graph
from funnels.models import Packet, Processor, Run, State, Status, Trigger
from scheduling.engine import claims, requests, walk
from scheduling.engine.job import Job
from scheduling.engine.requests import Cause
from scheduling.replay import feeding

MOST_REPEATS = 20
# A funnel that has given way lets others go first for this long, and then claims a place in its turn.
TURN = timedelta(seconds=5)


def follow(job: Job, *, drained: bool) -> Run | None:
    """`drained`: the run ended because no released packet was left."""
    run, processor = job.run, job.processor
    goes_on = run.status == Status.SUCCEEDED and not job.funnel.paused
    repeat = _repeat(job, drained) if goes_on else None
    cascades = goes_on and walk.cascades(processor, run.reach)
    if run.caller:
        return _next_inline(job, repeat, cascades)
    # If another trigger's run is already queued, it takes what is left. Waiting for the end of the
    # repeats instead would starve the children for as long as events keep coming.
    merges = repeat is not None and requests.queued_run(processor) is not None
    if repeat:
        requests.request(processor, repeat, wakes=False)
    if cascades and (not repeat or (merges and not _would_cut_report_short(job))):
        requests.cascade(run)
    for replay_id in job.replay_ids if goes_on else ():
        feeding.feed(replay_id)
    if _was_idle(job):
        Run.objects.filter(pk=run.pk).delete()
    return None


def _would_cut_report_short(job: Job) -> bool:
    """A run that has given way has passed on only some of its records, and a report below it goes only once."""
    return job.lease.gave_way and any(each.is_report for each in job.graph.descendants(job.processor))


def _repeat(job: Job, drained: bool) -> Cause | None:
    run, processor = job.run, job.processor
    done, stopped = max(job.taken, job.seen), job.lease.should_stop
    cut_short = stopped and done < job.room
    reads = job.more_to_read and (processor.is_auto or cut_short)
    has_more = reads or (not drained and packets.ready(processor, run.caller).exists())
    if not has_more:
        return None
    # After giving way, the next run has the rest of this one's `run_size`, and is not counted as a repeat.
    # The same holds for a Manual step, and for a run that was stopped before it had done anything.
    continues_cycle = cut_short and (job.lease.gave_way or not done or not processor.is_auto)
    is_stuck = not (done or stopped)
    is_out_of_repeats = processor.is_auto and run.streak >= MOST_REPEATS and not continues_cycle
    if is_stuck or is_out_of_repeats:
        return None
    return replace(
        Cause.after(run, Trigger.REPEAT),
        reads=reads,
        sweeps=reads and run.sweeps,
        streak=run.streak if continues_cycle else run.streak + 1,
        carried=run.carried + done if continues_cycle else 0,
        behind_until=timezone.now() + TURN if job.lease.gave_way else None,
        place=(run.place or run.pk) if job.funnel.one_at_a_time else None,
    )


def _was_idle(job: Job) -> bool:
    """It found that another run had done its work, and nobody is waiting to see its line."""
    run = job.run
    asked_for = run.trigger in (Trigger.MANUAL, Trigger.SCHEDULE) or (run.reads and run.trigger != Trigger.REPEAT)
    eventful = job.taken or job.seen or run.warning or run.error or run.status != Status.SUCCEEDED
    return not (asked_for or eventful)


def _next_inline(job: Job, repeat: Cause | None, cascades: bool) -> Run | None:
    run, graph = job.run, Graph(job.funnel)
    owned = packets.at(graph.processors.values(), State.WAITING).filter(caller=run.caller)
    if repeat:
        return _start_inline(run, job.processor, repeat)
    # What is left here, and below a step that stops the pass, waits for the next trigger.
    if job.funnel.paused or run.cancel_requested:
        stopped = list(graph.processors.values())
    else:
        stopped = [job.processor] if cascades else graph.with_descendants([job.processor])
    transitions.hand_to_workers(owned.filter(processor__in=stopped))
    holding = set(owned.values_list("processor_id", flat=True))
    cause = Cause.cascade_from(run)
    for processor in graph.parents_first():
        if processor.pk in holding:
            return _start_inline(run, processor, cause)
    return None


def _start_inline(previous: Run, processor: Processor, cause: Cause) -> Run:
    run = cause.new_run(processor)
    run.caller, run.answers_sender = previous.caller, previous.answers_sender
    return claims.start(run)


def open_inline(processor: Processor, cause: Cause, *, answers_sender: bool = False) -> Run:
    """The first run of a sync pass, already started. Mark the pass's packets with its `caller`."""
    run = cause.new_run(processor)
    run.answers_sender = answers_sender
    claims.start(run)
    run.caller = run.pk
    run.save(update_fields=["caller"])
    return run


def disown(run: Run) -> list[Processor]:
    """Give a dead sync pass's packets to the workers. Returns the processors at which they are."""
    owned = Packet.objects.filter(processor__funnel=run.funnel, state=State.WAITING, caller=run.caller)
    processors = list(run.funnel.processors.filter(pk__in=owned.values("processor_id")))
    transitions.hand_to_workers(owned)
    return processors
