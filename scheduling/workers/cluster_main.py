"""The first process of a supervised cluster. It is django-q2's sentinel."""

import os
import shutil
import signal
import sys
import time
import uuid
from contextlib import suppress
from multiprocessing import Event
from pathlib import Path
from typing import Any

import django

from scheduling.workers.heartbeat import STOP_SECONDS, StatusFiles
from scheduling.workers.preloading import preload

RESTED_SECONDS = 45


class Renewal:
    """Replaces a worker that has rested. A new fork shares nearly all its memory; a used or an old one, much less.

    django-q2 replaces a worker only after a task. The canary's tasks come to each idle worker in turn.
    """

    def __init__(self) -> None:
        self.worked_at = float("-inf")
        self.born_at = time.monotonic()

    def after_fork(self) -> None:
        self.born_at = time.monotonic()

    def after_task(self, task: dict[str, Any], **_: object) -> None:
        from django_q.conf import Conf

        now = time.monotonic()
        has_grown = task["func"] == "scheduling.tasks.tick" or now - self.born_at > RESTED_SECONDS
        if task["func"] == "scheduling.tasks.work":
            self.worked_at = now
        elif has_grown and now - self.worked_at > RESTED_SECONDS:
            # django-q2 replaces a worker that is over this many kilobytes.
            Conf.MAX_RSS = 1


def _die_with_supervisor(status_files: StatusFiles) -> None:
    """The supervisor holds our standard input. If it is killed, nobody else is left to stop this group."""
    if os.fork():
        return
    try:
        os.read(0, 1)
        status_files.ask_to_stop()
        deadline = time.monotonic() + STOP_SECONDS
        while status_files.may_finish(deadline):
            time.sleep(0.1)
    finally:
        # The folder goes last: the workers write to it, and would take a missing stop file for permission to go on.
        group = os.getpgrp()
        os.setpgid(0, 0)
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)
        time.sleep(0.1)
        shutil.rmtree(status_files.folder, ignore_errors=True)
        os._exit(0)


def run(folder: Path) -> None:
    """The supervisor writes to our standard input once the database is ready."""
    from django_q import signals
    from django_q.cluster import Sentinel

    if not os.read(0, 1):
        shutil.rmtree(folder, ignore_errors=True)
        return
    status_files = StatusFiles(folder, os.getpid())
    _die_with_supervisor(status_files)
    status_files.start_beating()
    os.register_at_fork(after_in_child=status_files.start_beating)
    signals.pre_execute.connect(status_files.begin_task, weak=False)
    signals.post_execute_in_worker.connect(status_files.end_task, weak=False)
    renewal = Renewal()
    os.register_at_fork(after_in_child=renewal.after_fork)
    signals.post_execute_in_worker.connect(renewal.after_task, weak=False)
    # The `qcluster` command would keep one more process, only to wait for this.
    Sentinel(Event(), Event(), uuid.uuid4())


if __name__ == "__main__":
    django.setup()
    preload()
    run(Path(sys.argv[1]))
