"""Asking for runs. Call these while holding the funnel's lock."""

import uuid
from dataclasses import dataclass, field, replace
from datetime import datetime

from django.conf import settings
from django.db import transaction
from django_q.tasks import async_task

from funnels import queries
from funnels.graph import Graph
from funnels.models import Processor, Reach, Run, Trigger
from scheduling.queries import waiting_wake_ups
from storage import sql


@dataclass(frozen=True)
class Cause:
    """Why a run is wanted. The fields are the run's columns of the same names."""

    trigger: Trigger
    reach: int = Reach.CASCADE
    reads: bool = False
    sweeps: bool = False
    pass_id: uuid.UUID = field(default_factory=uuid.uuid4)
    slot: datetime | None = None
    user_id: int | None = None
    streak: int = 1
    rescues: int = 0
    place: int | None = None
    carried: int = 0
    behind_until: datetime | None = None

    @classmethod
    def after(cls, run: Run, trigger: Trigger) -> "Cause":
        return cls(trigger, run.reach, pass_id=run.pass_id, slot=run.slot, user_id=run.user_id)

    @classmethod
    def cascade_from(cls, run: Run) -> "Cause":
        """For a step below that of `run`. Its own children follow it, whatever its mode."""
        return replace(cls.after(run, Trigger.CASCADE), reach=max(run.reach, Reach.CASCADE))

    def starting(self, processor: Processor) -> "Cause":
        """This cause for the first run of its pass, which reads if `processor` polls."""
        return replace(self, reads=processor.polls, sweeps=processor.polls and self.reach == Reach.WHOLE)

    def new_run(self, processor: Processor) -> Run:
        return Run(funnel=processor.funnel, processor=processor, **vars(self))


def queued_run(processor: Processor) -> Run | None:
    return queries.queued_run_of(processor.pk)


def request(processor: Processor, cause: Cause, *, wakes: bool = True) -> Run:
    """The processor's one queued run, made to do what `cause` asks too."""
    if (run := queued_run(processor)) is None:
        run = cause.new_run(processor)
        sql.save(run)
        if wakes:
            wake()
        return run
    merged = {
        "reach": max(run.reach, cause.reach),
        "reads": run.reads or cause.reads,
        "sweeps": run.sweeps or cause.sweeps,
        "slot": cause.slot or run.slot,
        "behind_until": cause.behind_until or run.behind_until,
        "streak": min(run.streak, cause.streak),
        "carried": _carried(run, cause),
    }
    if any(getattr(run, name) != value for name, value in merged.items()):
        vars(run).update(merged)
        sql.save(run, list(merged))
    return run


def _carried(run: Run, cause: Cause) -> int:
    """The longer of the two cycles is done. A request that does not read adds nothing to a source's reading."""
    if run.reads != cause.reads:
        return run.carried if run.reads else cause.carried
    return min(run.carried, cause.carried)


def cascade(run: Run, *, wakes: bool = False) -> None:
    """Start the children that have released packets, passing through Auto ones that have none.

    The worker that settled the parent goes straight on, and wakes another if need be. Anyone else `wakes` one.
    """
    ready = queries.steps_with_ready_packets(run.funnel_id)
    if not ready:
        return
    graph, seen = Graph(run.funnel), set()
    cause = Cause.cascade_from(run)

    def visit(parent: Processor) -> None:
        for child in graph.children(parent):
            if child.pk in seen:
                continue
            seen.add(child.pk)
            if child.pk in ready:
                # An inline child is the first that is taken.
                request(child, replace(cause, place=0) if child.is_inline else cause, wakes=wakes)
            elif child.is_auto or run.reach == Reach.WHOLE:
                visit(child)

    visit(run.processor)


def wake() -> None:
    """Have a worker look for runs. The wake-up is part of the caller's transaction."""
    with transaction.atomic(savepoint=False):
        # Without a cluster, as under cron, nothing takes them away.
        if waiting_wake_ups() < settings.SLUICE_MAX_RUNS:
            async_task("scheduling.tasks.work")
