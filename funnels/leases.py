"""A worker's hold on a run: renewed in the background, and checked before every write and call."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import copy_context
from datetime import datetime, timedelta
from typing import Self

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection
from django.utils import timezone

from funnels import places, queries
from funnels.models import Run
from storage.locks import Lock, locked
from storage.postgresql.sharing import SharedConnection

logger = logging.getLogger(__name__)
LONGEST_RUN_SECONDS = 240
LOOK_SECONDS = 0.5
LOOK_AT_PLACES_SECONDS = 0.2
# The supervisor creates the file that this variable names, to ask its workers to stop.
STOP_FILE_VARIABLE = "SLUICE_STOP_FILE"
# For the leases of a web process's sync passes. Those of one funnel wait for the same lock anyway.
_SYNC_CONNECTIONS = [SharedConnection() for _number in range(3)]


class LeaseLost(Exception):
    """The run now belongs to the rescue. Write nothing more, and start no call."""


class Halt(Exception):
    """The run was asked to stop before this packet's call began."""


def lease_end() -> datetime:
    return timezone.now() + timedelta(seconds=settings.SLUICE_LEASE_SECONDS)


def shutting_down() -> bool:
    return os.path.exists(os.environ.get(STOP_FILE_VARIABLE, ""))


class Lease:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._until = run.lease_until or timezone.now()
        self._deadline = time.monotonic() + LONGEST_RUN_SECONDS
        self._stop, self._over = threading.Event(), threading.Event()
        # Another funnel waits for this run's place. The batch should end soon, and the run then asks again.
        self.is_wanted = False
        self.gave_way = False
        self._is_idle = False
        self._looked_at = time.monotonic()

    def __enter__(self) -> Self:
        threading.Thread(target=copy_context().run, args=[self._keep], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()

    @property
    def should_stop(self) -> bool:
        """Cancelled, paused, shutting down or out of time: start nothing new."""
        return self._stop.is_set() or time.monotonic() > self._deadline

    def stop(self) -> None:
        self._stop.set()

    def give_way(self) -> None:
        self.gave_way = True
        self.stop()

    def check(self) -> None:
        if timezone.now() >= self._until:
            raise LeaseLost

    def look_at_places(self) -> bool:
        """Whether its place is wanted. A sync pass has none, and a run that has only just begun does not ask."""
        now = time.monotonic()
        if not self.run.caller and (self.is_wanted or now - self._looked_at >= LOOK_AT_PLACES_SECONDS):
            self.is_wanted, self._looked_at = places.is_wanted(self.run), now
        return self.is_wanted

    def idle(self, seconds: float) -> None:
        """Like `sleep`, for a wait that another run can finish just as well, so it ends if the place is wanted."""
        self._is_idle = True
        try:
            self.sleep(seconds)
        finally:
            self._is_idle = False

    def sleep(self, seconds: float) -> None:
        if self._stop.wait(min(seconds, self._deadline - time.monotonic())) or self.should_stop:
            raise Halt

    @contextmanager
    def fenced(self, *other_funnels: int) -> Iterator[None]:
        """A transaction under the funnel's lock that happens only if the lease still holds."""
        with locked(Lock.FUNNEL, self.run.funnel_id, *other_funnels):
            self._read_orders()
            yield

    def _read_orders(self) -> None:
        """Learn of a Cancel, a pause or an edit. Raises LeaseLost if the run is no longer live."""
        run, orders = self.run, queries.orders_of_live_run(self.run.pk)
        if orders is None:
            self._until = timezone.now()
            self.stop()
            raise LeaseLost
        run.cancel_requested, run.sweeps, run.funnel.paused_at = orders
        if run.cancel_requested or run.funnel.paused_at or shutting_down():
            self.stop()

    def _keep(self) -> None:
        shared = _SYNC_CONNECTIONS[self.run.funnel_id % len(_SYNC_CONNECTIONS)]
        with shared.borrowed() if self.run.caller else nullcontext():
            self._keep_renewing()

    def _keep_renewing(self) -> None:
        renew_within = timedelta(seconds=settings.SLUICE_LEASE_SECONDS * 0.75)
        try:
            while not self._over.wait(LOOK_SECONDS):
                try:
                    self._watch()
                    # It ends later than a new one would only if the clock has gone back.
                    if self._until - timezone.now() < renew_within or self._until > lease_end():
                        self._renew()
                except DatabaseError as error:
                    logger.warning("Run %s could not renew its lease: %s", self.run.pk, error)
                    connection.close()
        finally:
            connection.close()

    def _watch(self) -> None:
        going = Run.objects.live().filter(pk=self.run.pk, cancel_requested=False, funnel__paused_at=None)
        if shutting_down() or not going.exists():
            self.stop()
        elif self.look_at_places() and self._is_idle:
            self.give_way()

    def _renew(self) -> None:
        with locked(Lock.FUNNEL, self.run.funnel_id):
            until = lease_end()
            if Run.objects.live().filter(pk=self.run.pk).update(lease_until=until):
                self._until = until
