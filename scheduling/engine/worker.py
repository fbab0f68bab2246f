"""Going from run to run, in a cluster's task or in the calling process."""

import time
from collections.abc import Callable
from datetime import timedelta

from django.utils import timezone

from funnels import queries
from funnels.leases import shutting_down
from funnels.models import Funnel, Run, Trigger
from scheduling.engine import claims, requests, runner

TASK_SECONDS = 60
BURST_SECONDS = 0.1
GATHER_SECONDS = 0.25
OnRun = Callable[[Run], None]


def serve_task() -> None:
    """Take runs until none is claimable, starting none after a minute."""
    deadline = time.monotonic() + TASK_SECONDS
    while time.monotonic() < deadline and not shutting_down():
        run, more = claims.claim()
        if run is None:
            return
        if more:
            requests.wake()
        elif is_in_burst(run):
            time.sleep(GATHER_SECONDS)
        runner.perform(run)
    requests.wake()


def is_in_burst(run: Run) -> bool:
    """Events that come thick and fast gather first: a run for every few of them would slow their intake."""
    lately = timezone.now() - timedelta(seconds=BURST_SECONDS)
    return run.trigger == Trigger.EVENT and queries.follows_run_that_ended_after(run, lately)


def drain(funnel: Funnel | None = None, on_run: OnRun | None = None) -> int:
    """Do every claimable run here. Returns how many there were."""
    done = 0
    while run := claims.claim(funnel)[0]:
        runner.perform(run)
        done += 1
        _report(run, on_run)
    return done


def run_inline(run: Run | None, on_run: OnRun | None = None) -> None:
    """Take a sync pass from its first run to its end."""
    while run:
        finished, run = run, runner.perform(run)
        _report(finished, on_run)


def _report(run: Run, on_run: OnRun | None) -> None:
    if on_run:
        for each in (run, *run.followers):
            on_run(each)
