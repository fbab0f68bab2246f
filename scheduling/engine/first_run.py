"""An event's first run, done in the transaction that stores the event, with the steps that can follow at once."""

from collections.abc import Sequence

from django.conf import settings
from django.utils import translation

from funnels import admission
from funnels.admission import Admitted
from funnels.graph import Graph
from funnels.leases import Lease
from funnels.models import Processor, Trigger
from funnels.transitions import Landing
from processors.contract import Arrival
from processors.templates import local_time
from scheduling.engine import at_once, events, handling, requests, runner, settling, walk
from scheduling.engine.batches import LONG_BATCH
from scheduling.engine.job import Job
from scheduling.engine.requests import Cause
from storage import turns
from storage.locks import Lock, locked


def arrive(source: Processor, arrivals: Sequence[Arrival], lists: Sequence[int] = ()) -> Admitted:
    """As `events.arrive`, which it falls back on where the source could not run just now."""
    funnel = source.funnel
    if funnel.one_at_a_time or len(arrivals) >= min(LONG_BATCH, source.run_size + 1):
        return events.arrive(source, arrivals, lists)
    # Errors are stored in the installation's language, not in the sender's.
    with translation.override(settings.LANGUAGE_CODE), local_time(funnel.zone):
        with turns.urgent(), locked(Lock.FUNNEL, funnel.pk):
            below = _begin(source)
            if below is None or source.pk in below.held_up:
                return events.arrive(source, arrivals, lists)
            admitted = admission.admit(source, arrivals, Landing(is_settled_at_once=True), lists=lists)
            if not admitted.parcels:
                return admitted
            settling.settle_with(below, admitted.parcels, handling.at_source(admitted.parcels))
            requests.cascade(below.job.run, wakes=True)
        runner.log(below.job.run)
    return admitted


def _begin(source: Processor) -> at_once.StepsBelow | None:
    """A brief job for the source, with the steps below it. None if its settings or a pause would hold events."""
    graph = Graph(source.funnel)
    present = graph.processors.get(source.pk)
    if not (present and walk.is_unhindered(present) and events.is_running(source.funnel)):
        return None
    run = at_once.brief_run(present, Cause(Trigger.EVENT))
    return at_once.StepsBelow(Job(run, Lease(run), known_graph=graph))
