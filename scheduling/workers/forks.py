"""Copies of this process. A copy shares the code that is loaded, and what it uses beyond that ends with it."""

import os
import pickle
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from django import db

Result = TypeVar("Result")


class Fork:
    """Runs a function in a copy, and has what Sluice needs of `Popen`. No other thread may be at work meanwhile."""

    def __init__(self, function: Callable[[], object]) -> None:
        # Two processes cannot share a connection, and both would print what is still in a buffer.
        db.connections.close_all()
        _flush()
        its_input, our_end = os.pipe()
        self.returncode: int | None = None
        self.pid = os.fork()
        if self.pid == 0:
            os.close(our_end)
            _run_and_exit(function, its_input)
        os.close(its_input)
        self.stdin = open(our_end, "wb", buffering=0)  # noqa: SIM115 (`communicate` closes it)

    def poll(self) -> int | None:
        return self._wait(os.WNOHANG)

    def communicate(self) -> None:
        self.stdin.close()
        self._wait(0)

    def _wait(self, options: int) -> int | None:
        if self.returncode is None:
            ended, status = os.waitpid(self.pid, options)
            if ended:
                self.returncode = os.waitstatus_to_exitcode(status)
        return self.returncode


def _run_and_exit(function: Callable[[], object], its_input: int) -> None:
    """It must never return into the code that its parent goes on with."""
    status = 1
    try:
        os.dup2(its_input, 0)
        function()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        _flush()
        os._exit(status)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()


def call_apart(function: Callable[[], Result]) -> Result:
    """Return what the function returns in a copy of this process, or raise what it raises there."""
    reading, writing = os.pipe()

    def answer() -> None:
        result, failure = None, None
        try:
            result = function()
        except Exception as error:
            # A traceback cannot be pickled.
            error.add_note(traceback.format_exc())
            failure = error
        db.connections.close_all()
        with open(writing, "wb") as pipe:
            pipe.write(pickle.dumps((result, failure)))

    fork = Fork(answer)
    os.close(writing)
    with open(reading, "rb") as pipe:
        answered = pipe.read()
    fork.communicate()
    if fork.returncode:
        raise ChildProcessError(f"{function.__name__} ended with status {fork.returncode}.")
    result: Result
    result, failure = pickle.loads(answered)
    if failure:
        raise failure
    return result
