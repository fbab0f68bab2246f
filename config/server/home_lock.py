"""Keeps `restore` apart from a running Sluice."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings
from django.utils.translation import gettext as _

from scheduling.actions.funnels import Refused


@contextmanager
def using_home(*, alone: bool = False) -> Iterator[None]:
    """`serve`, `work` and `tick` share the home. `restore` needs it alone."""
    path = settings.SLUICE_HOME / "running.lock"
    path.touch(mode=0o600)
    with path.open("a+") as lock:
        try:
            fcntl.flock(lock, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        except BlockingIOError:
            running = _("Sluice is running in this home. Stop `serve`, `work` and `tick` first.")
            restoring = _("A backup is being restored. Try again when that has ended.")
            raise Refused(running if alone else restoring) from None
        yield
