"""The sandbox's processes. Import this only to use one: the library takes memory, and starts threads."""

import os
import re
import resource
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import tzinfo
from functools import cache
from pathlib import Path
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext as _
from pydantic_monty import (
    Monty,
    MontyCrashedError,
    MontyError,
    MontyRuntimeError,
    MontySession,
    MontySyntaxError,
    OSPolicy,
    ResourceLimits,
)

from processors.failures import Broken, Failure, Internal, Invalid
from processors.sandbox.program import BadCode, Program, at_line
from processors.sandbox.results import LARGEST, Answer

SECONDS = 1
MEGABYTES = 64
# Records that share a session stop after this long, so that the run can notice a Cancel.
SHARED_SECONDS = 0.1
# Of real time. It ends a sandbox that is frozen, and so uses no processor time.
PATIENCE_SECONDS = 20
# Of processor time, for a sandbox whose worker has died. A living worker ends it a second after SECONDS.
ORPHAN_SECONDS = 5
# A worker needs one. A web process needs one for each sync pass or try that is in a step's code at that moment.
MOST_PROCESSES = 16
_LIMITS: ResourceLimits = {"max_feed_duration_secs": SECONDS, "max_memory": MEGABYTES * 1024 * 1024}
_INSIDE = Path(__file__).with_name("inside.py").read_text()
# What tracebacks call the text that `exec` was given.
_CODE_FILE = "<string>"


def check(program: Program) -> None:
    """Raise BadCode for syntax or a module that the sandbox lacks. Of the code, only its imports are run."""
    # The whole text is compiled before its first line ends the run. No line may come before a `__future__` import.
    unreached = "return\n" + re.sub(r"(?m)^from __future__ import [\w, ]+", "pass", program.text)
    trials = [(unreached, -1), *((statement, line - 1) for line, statement in program.imports)]
    for text, shift in trials:
        try:
            with _session() as session:
                session.feed_run(text)
        except (MontySyntaxError, MontyRuntimeError) as error:
            frames = error.traceback()
            raise BadCode(error.display("type-msg"), frames[-1].line + shift if frames else None) from None
        except MontyError as error:
            raise BadCode(_failure(error).message) from None


def run_alone(program: Program, given: str, zone: tzinfo, on_print: Callable[[str, str], None]) -> Answer:
    """One record in a session of its own, with the whole of the limits. Raises a Failure."""
    inputs = {"code": program.text, "given": given, "largest": LARGEST}
    try:
        with _session(zone) as session:
            call = f"{_INSIDE}\nrun_one(code, given, largest)"
            answer: Answer = session.feed_run(call, inputs=inputs, print_callback=on_print)
            return answer
    except MontyError as error:
        raise _failure(error) from None


def run_together(program: Program, records: Sequence[str], zone: tzinfo) -> list[Answer | None]:
    """Answers for the first few of `records`, with None for each that must be run again alone.

    A call costs far more than most code does. These share one record's limits, so none can have exceeded them.
    """
    inputs = {"code": program.text, "records": list(records), "largest": LARGEST, "seconds": SHARED_SECONDS}
    try:
        with _session(zone) as session:
            call = f"{_INSIDE}\nrun_many(code, records, largest, seconds)"
            answers: list[Answer | None] = session.feed_run(call, inputs=inputs)
            return answers
    except MontyError:
        return [None] * len(records)


@contextmanager
def _session(zone: tzinfo | None = None) -> Iterator[MontySession]:
    policy: OSPolicy = {
        "datetime": timezone.now(),
        "timezone": getattr(zone, "key", "utc"),
        "sleep": "zero",
        "process_time": "elapsed",
    }
    try:
        with _pool(os.getpid()).checkout(limits=_LIMITS, os_policy=policy) as session:
            if sys.platform == "linux" and session.worker_pid:
                _limit_life(session.worker_pid)
            yield session
    except (OSError, RuntimeError) as error:
        raise Broken(_("The sandbox for Python could not be started: %(error)s") % {"error": error}) from None


def _limit_life(pid: int) -> None:
    """Have the kernel end a sandbox that outlives its owner inside one long operation, such as a huge power."""
    # If it has died already, the call that follows says so.
    with suppress(OSError, ValueError):
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        user_ticks, system_ticks = int(fields[11]), int(fields[12])
        used = (user_ticks + system_ticks) // os.sysconf("SC_CLK_TCK")
        # A core dump would hold records.
        resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))
        _soft, hard = resource.prlimit(pid, resource.RLIMIT_CPU)
        resource.prlimit(pid, resource.RLIMIT_CPU, (used + ORPHAN_SECONDS, hard))


@cache
def _pool(_pid: int) -> Monty:
    """A forked process needs its own. A sandbox ends when its input closes, as it does when its owner dies."""
    # Counting processor time keeps a busy host from failing good records. Only Linux can.
    clock: Any = "cpu" if sys.platform == "linux" else "wall"
    pool = Monty(
        min_processes=0,
        max_processes=MOST_PROCESSES,
        checkout_timeout=PATIENCE_SECONDS,
        request_timeout=PATIENCE_SECONDS,
        execution_clock=clock,
    )
    return pool.__enter__()


def _failure(error: MontyError) -> Failure:
    too_long = _("The code took more than %(seconds)d s.") % {"seconds": SECONDS}
    if isinstance(error, MontyCrashedError) and error.timed_out:
        return Invalid(too_long)
    if not isinstance(error, MontySyntaxError | MontyRuntimeError):
        return Internal(_("The sandbox stopped while it ran the code: %(error)s") % {"error": error})
    problem = error.display("type-msg")
    if problem.startswith("TimeoutError: feed time limit"):
        problem = too_long
    elif problem.startswith("MemoryError"):
        problem = _("The code needed more than %(limit)d MB.") % {"limit": MEGABYTES}
    elif problem == "decimal.InvalidOperation: [<class 'decimal.ConversionSyntax'>]":
        problem = _("Decimal was given text that is not a number, such as an empty field or a number with a comma.")
    lines = [frame.line for frame in error.traceback() if frame.filename == _CODE_FILE]
    return Invalid(at_line(problem, lines[-1] if lines else None))
