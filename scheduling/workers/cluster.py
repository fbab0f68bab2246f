"""One django-q2 cluster in a process group of its own: the supervisor's handle on it."""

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

from funnels.leases import STOP_FILE_VARIABLE
from scheduling.workers import cluster_main
from scheduling.workers.broker import OWN_QUEUE_VARIABLE
from scheduling.workers.forks import Fork
from scheduling.workers.heartbeat import STOP_FILE, StatusFiles


class Cluster:
    """It touches nothing until `begin`, so it can be made before the database is ready."""

    def __init__(self, *, forked: bool = False) -> None:
        """A forked one shares this process's memory. That is safe only while this process has no other threads."""
        self.folder = Path(tempfile.mkdtemp(prefix="sluice-cluster-"))
        self.queue = f"canary-{uuid.uuid4().hex}"
        self.deadline = float("inf")
        variables = {STOP_FILE_VARIABLE: str(self.folder / STOP_FILE), OWN_QUEUE_VARIABLE: self.queue}
        self.process = self._fork(variables) if forked else self._spawn(variables)
        self.status_files = StatusFiles(self.folder, self.process.pid)

    def _fork(self, variables: dict[str, str]) -> Fork:
        def become_cluster() -> None:
            os.setsid()
            os.environ.update(variables)
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, signal.SIG_DFL)
            cluster_main.run(self.folder)

        return Fork(become_cluster)

    def _spawn(self, variables: dict[str, str]) -> subprocess.Popen[bytes]:
        package_root = str(Path(__file__).resolve().parents[2])
        python_path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), package_root]))
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "scheduling.workers.cluster_main", self.folder],
            stdin=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
            env={**os.environ, "PYTHONPATH": python_path, **variables},
        )

    def begin(self) -> None:
        assert self.process.stdin
        # The supervisor replaces one that has died.
        with suppress(BrokenPipeError):
            self.process.stdin.write(b"\n")

    def retire(self, seconds: float) -> None:
        """Have it start no more calls. Those in flight get `seconds` to finish."""
        self.deadline = min(self.deadline, time.monotonic() + seconds)
        self.status_files.ask_to_stop()

    def end_if_done(self) -> bool:
        """End a retired cluster once it is idle. django-q2's own stop hangs when its queues are stuck."""
        if self.status_files.may_finish(self.deadline):
            return False
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)
        return True
