"""What a trigger releases and starts. Call these while holding the funnel's lock."""

from collections.abc import Iterable
from typing import NamedTuple

from funnels import packets, transitions
from funnels.graph import Graph
from funnels.models import Funnel, Permit, Processor, Reach, Run, State, Trigger
from reliability.evidence import acts
from scheduling.engine import requests
from scheduling.engine.requests import Cause


class Along(NamedTuple):
    """Which of the packets that a person may not have in mind go along with a run."""

    # By Cancel, which only a person undoes.
    stopped: bool
    outdated: bool


AS_A_SLOT = Along(stopped=False, outdated=True)


def roots(funnel: Funnel, cause: Cause) -> list[Run]:
    return [start(root, cause) for root in Graph(funnel).roots]


def start(processor: Processor, cause: Cause, *, along: Along = AS_A_SLOT) -> Run:
    release_present(processor, cause, along=along)
    return requests.request(processor, cause.starting(processor))


def release_present(processor: Processor, cause: Cause, caller: int | None = None, *, along: Along = AS_A_SLOT) -> None:
    """Release what waits at `processor`: all of it at an Auto one, one run's worth at a Manual one."""
    if not packets.any_waiting(processor):
        return
    present = packets.at([processor], State.WAITING).filter(caller=None)
    if not along.stopped:
        present = present.exclude(permit=Permit.WITHDRAWN)
    if not along.outdated:
        present = present.exclude(pk__in=packets.outdated(present.exclude(permit=Permit.RELEASED)).values("pk"))
    if not processor.is_auto:
        ids = list(present.order_by("id").values_list("pk", flat=True)[: processor.run_size])
        present = packets.by_id(ids)
    if cause.trigger == Trigger.MANUAL or cause.user_id:
        acts.note_run(processor, cause.user_id, present, whole=cause.reach == Reach.WHOLE)
    transitions.release(present, sweeping=cause.reach == Reach.WHOLE, caller=caller)


def with_input(processors: Iterable[Processor], cause: Cause) -> list[Run]:
    """Start those of `processors` that have released packets. A paused funnel's wait for its resume."""
    return [
        requests.request(processor, cause)
        for processor in processors
        if not processor.funnel.paused and packets.any_ready(processor)
    ]
