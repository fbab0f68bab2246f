"""One django-q2 cluster in a process group of its own: the supervisor's handle on it, and its first process."""

import gc
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

import django
from django.core.management import call_command

from scheduling.vitals import Vitals

# How long the calls in flight get when Sluice stops.
STOP_SECONDS = 25.0


class Cluster:
    def __init__(self) -> None:
        # Not at the top: this module is also run as a program, before Django is set up.
        from funnels.leases import STOP_FILE_VARIABLE
        from scheduling.broker import OWN_QUEUE_VARIABLE

        self.folder = Path(tempfile.mkdtemp(prefix="sluice-cluster-"))
        self.queue = f"canary-{uuid.uuid4().hex}"
        self.deadline = float("inf")
        package_root = str(Path(__file__).resolve().parent.parent)
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "scheduling.cluster", self.folder],
            stdin=subprocess.PIPE,
            start_new_session=True,
            env={
                **os.environ,
                "PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), package_root])),
                STOP_FILE_VARIABLE: str(self.folder / "stop"),
                OWN_QUEUE_VARIABLE: self.queue,
            },
        )
        self.vitals = Vitals(self.folder, self.process.pid)

    def retire(self, seconds: float) -> None:
        """Have it start no more calls. Those in flight get `seconds` to finish."""
        self.deadline = min(self.deadline, time.monotonic() + seconds)
        _ask_to_stop(self.folder)

    def end_if_done(self) -> bool:
        """End a retired cluster once it is idle. django-q2's own stop hangs when its queues are stuck."""
        if self.vitals.busy() and time.monotonic() < self.deadline:
            return False
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)
        return True


def _ask_to_stop(folder: Path) -> None:
    with suppress(OSError):
        (folder / "stop").touch()


def _die_with_supervisor(vitals: Vitals) -> None:
    """The supervisor holds our standard input. If it is killed, nobody else is left to stop this group."""
    if os.fork():
        return
    try:
        os.read(sys.stdin.fileno(), 1)
        _ask_to_stop(vitals.folder)
        deadline = time.monotonic() + STOP_SECONDS
        while vitals.busy() and time.monotonic() < deadline:
            time.sleep(0.1)
    finally:
        # The folder goes last: the workers write to it, and would take a missing stop file for leave to go on.
        group = os.getpgrp()
        os.setpgid(0, 0)
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)
        time.sleep(0.1)
        shutil.rmtree(vitals.folder, ignore_errors=True)
        os._exit(0)


def _run(folder: Path) -> None:
    vitals = Vitals(folder, os.getpid())
    _die_with_supervisor(vitals)
    django.setup()
    # Imported before the workers fork, so that they share the memory and start at once.
    from django_q import signals

    from processors import registry
    from scheduling import tasks  # noqa: F401

    registry.kinds()
    # Or each full collection in a worker would walk all of that, and copy its pages.
    gc.freeze()
    # A batch is tens of thousands of objects, which go without the collector's help.
    gc.set_threshold(50_000)
    os.register_at_fork(after_in_child=vitals.start_beating)
    signals.pre_execute.connect(vitals.begin_task, weak=False)
    signals.post_execute_in_worker.connect(vitals.end_task, weak=False)
    call_command("qcluster", skip_checks=True)


if __name__ == "__main__":
    _run(Path(sys.argv[1]))
