"""Who gets the platform's few places for runs, so that no funnel can hold up the others."""

from collections import Counter
from collections.abc import Sequence

from django.conf import settings

from funnels import queries
from funnels.models import Run
from funnels.queries import QueuedRun


def next_in_line(live: Sequence[Run], limit: int, only_funnel: int | None = None) -> list[QueuedRun]:
    """The queued runs that only the number of places could keep from starting."""
    runs_of = Counter(run.processor_id for run in live)
    return queries.next_queued_runs(
        limit,
        places=Counter(run.funnel_id for run in live),
        only_funnel=only_funnel,
        busy_funnels={run.funnel_id for run in live if run.funnel.one_at_a_time},
        busy_processors={
            run.processor_id
            for run in live
            if run.processor.is_source or runs_of[run.processor_id] >= run.processor.parallel_runs
        },
    )


def is_wanted(run: Run) -> bool:
    """Whether this live run should give its place to another funnel: one that has none, or at least two fewer."""
    live = queries.live_worker_runs()
    if len(live) < settings.SLUICE_MAX_RUNS:
        return False
    held = Counter(each.funnel_id for each in live)
    if held[run.funnel_id] < max(held.values()):
        return False
    in_line = next_in_line(live, 1)
    if not in_line or in_line[0].is_behind:
        return False
    theirs = held[in_line[0].funnel_id]
    return theirs == 0 or theirs + 1 < held[run.funnel_id]
