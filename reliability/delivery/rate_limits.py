"""A connection under stress: its rate limit, its pauses and its health, shared by all workers."""

import math
import threading
import time
from collections.abc import Callable
from datetime import datetime, timedelta

from django.db.models import F
from django.db.models.functions import Coalesce
from django.utils import timezone

from funnels.models import Processor, Reason
from funnels.parcels import Wait
from processors.contract import Kind
from processors.failures import Failure, FailureClass
from processors.models import Connection
from reliability import queries
from reliability.delivery import retries
from storage.locks import Lock, locked

LONGEST_WAIT_IN_PLACE = timedelta(seconds=10)
# With no limit of its own, a slowed connection is back to full speed once its rate has doubled to this.
UNLIMITED_RATE = 64.0
# Calls that start within this time share one look at a connection that has no limit and no pause.
LOOK_LASTS_SECONDS = 0.1


class Paused(Wait):
    """The service has asked for no calls until then."""


def rate(connection: Connection | queries.Limits, now: datetime) -> float | None:
    """Calls a second: lowered after a pause, and doubling with each quiet minute."""
    limit = connection.calls_per_second
    if connection.slowed_rate is None or connection.paused_until is None:
        return limit
    minutes = max((now - connection.paused_until) // timedelta(minutes=1), 0)
    slowed = float(connection.slowed_rate * 2 ** min(minutes, 20))
    return slowed if slowed < (limit or UNLIMITED_RATE) else limit


def pause(connection_id: int, retry_after: float | None) -> None:
    """The service said "too many": stop all calls for as long as it asks, else for as long as a retry would wait."""
    with locked(Lock.CONNECTION, connection_id):
        connection, now = Connection.objects.get(pk=connection_id), timezone.now()
        asked = None if retry_after is None else now + retries.asked_pause(retry_after)
        if connection.paused_until and connection.paused_until > now:
            # Calls that were in flight together are refused together: that is one pause.
            connection.paused_until = max(connection.paused_until, asked or now)
        else:
            limit = connection.calls_per_second
            connection.slowed_rate = limit / 2 if limit else 1.0
            step = retries.STEPS[min(connection.pauses_in_row, len(retries.STEPS) - 1)]
            connection.paused_until = asked or now + step
            connection.pauses_in_row += 1
        connection.save(update_fields=["paused_until", "slowed_rate", "pauses_in_row"])


def note_health(connection_id: int, *, answered: bool, failure: Failure | None) -> None:
    """After a batch. `answered`: some call got through. `failure`: what the last call met, if the service's fault."""
    connection, now = Connection.objects.filter(pk=connection_id), timezone.now()
    if answered:
        connection.update(last_ok_at=now, down_since=None, refused_since=None, pauses_in_row=0)
    if failure and failure.cls == FailureClass.RATE_LIMITED:
        connection.update(last_error=failure.message)
    elif failure:
        since = "refused_since" if failure.cls == FailureClass.CREDENTIALS else "down_since"
        connection.update(last_error=failure.message, **{since: Coalesce(F(since), now)})


class Gate:
    """Stands before every call through a connection.

    `check` raises when no call may start, and `sleep` when the wait must be given up.
    """

    def __init__(
        self,
        connection_id: int | None,
        check: Callable[[], None] = lambda: None,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self.connection_id, self.check, self.sleep = connection_id, check, sleep
        self._thread = threading.local()
        self._looking = threading.Lock()
        # When the latest look began that found no limit, and when this run was last told to pause.
        self._open_at = self._paused_at = -math.inf

    def pause(self, retry_after: float | None) -> None:
        if self.connection_id:
            pause(self.connection_id, retry_after)
            self._paused_at = time.monotonic()

    def enter(self) -> None:
        """Wait for the turn of a packet's first call, or raise Wait if it is far off.

        This comes before the key is marked as begun, so that a crash while waiting leaves nothing in doubt.
        """
        self._take_turn(patient=False)
        self._thread.has_turn = True

    def before_call(self) -> None:
        # Later calls wait in place: parking between a search and a create would repeat the search for ever.
        if not getattr(self._thread, "has_turn", False):
            started = timezone.now()
            self._take_turn(patient=True)
            self._thread.waited = self.seconds_waited + (timezone.now() - started).total_seconds()
        self._thread.has_turn = False
        self.check()

    @property
    def seconds_waited(self) -> float:
        """By this thread, in `before_call`."""
        return getattr(self._thread, "waited", 0.0)

    def _take_turn(self, *, patient: bool) -> None:
        if self.connection_id is None or self._is_open():
            return
        with locked(Lock.CONNECTION, self.connection_id):
            connection, now = Connection.objects.get(pk=self.connection_id), timezone.now()
            turn = max(connection.next_call_at or now, now)
            far_off = turn - now > LONGEST_WAIT_IN_PLACE and not patient
            if not far_off and (per_second := rate(connection, now)):
                connection.next_call_at = turn + timedelta(seconds=1 / per_second)
                connection.save(update_fields=["next_call_at"])
        if far_off:
            raise Wait(turn, Reason.LIMIT)
        if turn > now:
            # The turn may have come while it was being booked.
            self.sleep(max((turn - timezone.now()).total_seconds(), 0))
            self._unpaused()

    def _is_open(self) -> bool:
        stale_at = time.monotonic() - LOOK_LASTS_SECONDS
        # In turns, so that one thread's look serves those that come meanwhile.
        with self._looking:
            if self._open_at > max(stale_at, self._paused_at):
                return True
            began = time.monotonic()
            if rate(self._unpaused(), timezone.now()) is not None:
                return False
            self._open_at = began
            return True

    def _unpaused(self) -> queries.Limits:
        connection = queries.limits_of(self.connection_id or 0)
        if connection.paused_until and connection.paused_until > timezone.now():
            raise Paused(connection.paused_until, Reason.LIMIT)
        return connection


def build_outside_run(processor: Processor) -> Kind:
    """The processor's kind for a dry run or a read-back, whose calls take their turns like any other."""
    kind = processor.build()
    if kind.context.service:
        kind.context.service.before_call = Gate(processor.connection_id).before_call
    return kind
