"""The django-q2 cluster as the supervisor starts it: `python -m scheduling.cluster`, in its own process group."""

import os
import signal
import sys

import django
from django.core.management import call_command


def _die_with_supervisor() -> None:
    """The supervisor holds our standard input. If it is killed, nobody is left to stop this group."""
    if os.fork() == 0:
        os.read(sys.stdin.fileno(), 1)
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _die_with_supervisor()
    django.setup()
    # Imported before the workers fork, so that they share the memory and start at once.
    from processors import registry
    from scheduling import tasks  # noqa: F401

    registry.kinds()
    call_command("qcluster", skip_checks=True)
