"""What a trigger releases and starts. Call these while holding the funnel's lock."""

from collections.abc import Iterable

from funnels import packets, transitions
from funnels.graph import Graph
from funnels.models import Funnel, Permit, Processor, Reach, Run, State, Trigger
from reliability.evidence import acts
from scheduling.engine import requests
from scheduling.engine.requests import Cause


def roots(funnel: Funnel, cause: Cause) -> list[Run]:
    return [start(root, cause) for root in Graph(funnel).roots]


def start(processor: Processor, cause: Cause) -> Run:
    release_present(processor, cause)
    return requests.request(processor, cause.starting(processor))


def release_present(processor: Processor, cause: Cause, caller: int | None = None) -> None:
    """Release what waits at `processor`: all of it at an Auto one, one run's worth at a Manual one."""
    if not packets.any_waiting(processor):
        return
    present = packets.at([processor], State.WAITING).filter(caller=None)
    # Only a person undoes a Cancel.
    if cause.trigger != Trigger.MANUAL:
        present = present.exclude(permit=Permit.WITHDRAWN)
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
