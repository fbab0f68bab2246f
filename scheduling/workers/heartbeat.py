"""How a cluster's processes show that they are alive, and which are busy; and how they are told to stop.

They use empty files in a folder, which work while the database is down, locked or out of room.
"""

import os
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

from processors.net import long_calls

BEAT_SECONDS = 0.5
STOP_FILE = "stop"
# How long the calls in flight get when Sluice stops, unless their connection has a longer timeout.
STOP_SECONDS = 25.0


class StatusFiles:
    def __init__(self, folder: Path, group: int) -> None:
        self.folder, self.group = folder, group
        # By process id: its last beat, and for how many looks that has not changed.
        self._silences: dict[int, tuple[int, int]] = {}

    def start_beating(self) -> None:
        def beat() -> None:
            while True:
                self._touch("beat")
                self._show_long_call()
                time.sleep(BEAT_SECONDS)

        threading.Thread(target=beat, daemon=True).start()

    def _show_long_call(self) -> None:
        if long_calls.under_way():
            self._touch("call")
            return
        with suppress(OSError):
            (self.folder / f"call-{os.getpid()}").unlink()

    def may_finish(self, deadline: float) -> bool:
        """Whether a cluster that was asked to stop still has work, and time for it."""
        extra = long_calls.LONGEST_SECONDS if self._members("call") else 0
        return bool(self.busy()) and time.monotonic() < deadline + extra

    def begin_task(self, **_: object) -> None:
        self._touch("busy")

    def end_task(self, **_: object) -> None:
        (self.folder / f"busy-{os.getpid()}").unlink(missing_ok=True)

    def ask_to_stop(self) -> None:
        with suppress(OSError):
            (self.folder / STOP_FILE).touch()

    def started(self) -> bool:
        return bool(self._members("beat"))

    def busy(self) -> int:
        return len(self._members("busy"))

    def kill_frozen(self, patience: int) -> list[int]:
        """End the processes that have not beaten in the last `patience` calls of this, and return them.

        Calls are counted instead of seconds, so a machine that slept does not find everything frozen.
        """
        before, self._silences = self._silences, {}
        for pid, stamp in self._members("beat").items():
            last_stamp, looks = before.get(pid, (0, 0))
            self._silences[pid] = stamp, looks + 1 if stamp == last_stamp else 0
        frozen = [pid for pid, (_stamp, looks) in self._silences.items() if looks >= patience]
        for pid in frozen:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            for sign in ("beat", "busy", "call"):
                (self.folder / f"{sign}-{pid}").unlink(missing_ok=True)
        return frozen

    def _touch(self, sign: str) -> None:
        with suppress(OSError):
            (self.folder / f"{sign}-{os.getpid()}").touch()

    def _members(self, sign: str) -> dict[int, int]:
        """When each process last gave that sign. A dead one's id may be reused, so the group is checked."""
        members = {}
        for path in self.folder.glob(f"{sign}-*"):
            pid = int(path.name.partition("-")[2])
            try:
                if os.getpgid(pid) == self.group:
                    members[pid] = path.stat().st_mtime_ns
            except ProcessLookupError:
                path.unlink(missing_ok=True)
            except (FileNotFoundError, PermissionError):
                pass
        return members
