"""Going from run to run, in a cluster's task or in the calling process."""

import time
from collections.abc import Callable

from funnels.leases import shutting_down
from funnels.models import Funnel, Run
from scheduling.engine import claims, requests, runner

TASK_SECONDS = 60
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
        runner.perform(run)
    requests.wake()


def drain(funnel: Funnel | None = None, on_run: OnRun | None = None) -> int:
    """Do every claimable run here. Returns how many there were."""
    done = 0
    while run := claims.claim(funnel)[0]:
        runner.perform(run)
        done += 1
        if on_run:
            on_run(run)
    return done


def run_inline(run: Run | None, on_run: OnRun | None = None) -> None:
    """Take a sync pass from its first run to its end."""
    while run:
        finished, run = run, runner.perform(run)
        if on_run:
            on_run(finished)
