"""Posts that reach one webhook at the same moment share a transaction. None is answered before its commit."""

import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import islice

from django import db

from funnels import admission
from funnels.admission import Admitted
from funnels.models import Processor
from processors.contract import Arrival
from reliability.delivery.commits import DATABASE_AWAY
from scheduling.engine import events, first_run

logger = logging.getLogger(__name__)
# A group waits this long for each further sender of a crowd.
JOIN_SECONDS = 0.0015
# A crowd shares one lookup of its source for this long.
SHARED_SECONDS = 0.1
# A post that comes sooner than this after the last was probably waiting for its answer.
PRESSED_SECONDS = 0.01
# A longer list is stored in several transactions, so that other posts get in between.
SLICE = 2000
# Its arrivals, and how many of them became records. With None, it has to be stored again, alone.
Post = tuple[Sequence[Arrival], Future[int | None]]


@dataclass
class _Line:
    """The posts to one webhook."""

    source: Processor
    # When the lookup began that gave `source`, and when a post last went to renew it.
    read_at: float = 0
    asked_at: float = 0
    waiting: list[Post] = field(default_factory=list)
    # Held while a group of posts is stored.
    turn: threading.Lock = field(default_factory=threading.Lock)
    joined: threading.Condition = field(default_factory=threading.Condition)
    # How many posts the last group had, with those that came while it was stored.
    senders: int = 0
    stored_at: float = 0

    @property
    def crowded(self) -> bool:
        return self.senders > 1

    def join(self, post: Post) -> bool:
        """True for the first of a group, whose thread stores it."""
        with self.joined:
            self.waiting.append(post)
            if len(self.waiting) == self.senders:
                self.joined.notify()
            return len(self.waiting) == 1

    def take(self) -> list[Post]:
        """All that wait; in a crowd, once its senders are back or no more are joining."""
        with self.joined:
            seen = 0
            while seen < len(self.waiting) < self.senders:
                seen = len(self.waiting)
                self.joined.wait(JOIN_SECONDS)
            posts, self.waiting = self.waiting, []
        return posts


_lines: dict[str, _Line] = {}
# Set in a process that runs workers too. Any other only stores, so that stopping the workers stops all work.
may_work = threading.Event()


def source_at(address: str) -> Processor | None:
    """A crowd of posts shares one lookup too, for no longer than a post's own would be in use."""
    line, now = _lines.get(address), time.monotonic()
    if line and line.crowded and now - line.read_at < SHARED_SECONDS:
        # One post looks again before the time is up, so that the whole crowd need not when it is.
        if now - max(line.read_at, line.asked_at) < SHARED_SECONDS / 2:
            return line.source
        line.asked_at = now
    for source in events.listening(address):
        line = _lines.setdefault(address, _Line(source))
        line.source, line.read_at = source, now
        return source
    return None


def store(source: Processor, arrivals: Sequence[Arrival]) -> int:
    """Returns how many became records. The rest were duplicates."""
    if len(arrivals) > SLICE:
        return _store_in_slices(source, arrivals)
    # Before the turn is taken: a pooler's last sessions may be held by the posts that wait for it.
    db.connection.ensure_connection()
    line, outcome = _lines.setdefault(source.listens_to, _Line(source)), Future[int | None]()
    if line.join((arrivals, outcome)):
        with line.turn:
            posts = line.take()
            is_pressed = len(posts) > 1 or time.monotonic() - line.stored_at < PRESSED_SECONDS
            _store_together(source, posts, is_pressed=is_pressed)
            line.senders, line.stored_at = len(posts) + len(line.waiting), time.monotonic()
    stored = outcome.result()
    return len(events.arrive(source, arrivals).parcels) if stored is None else stored


def _arrive(source: Processor, arrivals: list[Arrival], lists: list[int], *, is_pressed: bool) -> Admitted:
    """Senders that press on are answered sooner if the workers take their records, many at a time."""
    if may_work.is_set() and not is_pressed:
        try:
            return first_run.arrive(source, arrivals, lists)
        except DATABASE_AWAY:
            raise
        except Exception:
            logger.exception("A post could not be worked at once, and is left to the workers.")
    return events.arrive(source, arrivals, lists)


def _store_together(source: Processor, posts: list[Post], *, is_pressed: bool) -> None:
    try:
        lists = [number for number, (arrivals, _outcome) in enumerate(posts) for _arrival in arrivals]
        together = [arrival for arrivals, _outcome in posts for arrival in arrivals]
        admitted = _arrive(source, together, lists, is_pressed=is_pressed)
    except Exception as error:
        # With the database away, all must be sent again. Any other fault is one post's, so each tries alone.
        for _arrivals, outcome in posts:
            if len(posts) == 1 or isinstance(error, DATABASE_AWAY):
                outcome.set_exception(error)
            else:
                outcome.set_result(None)
        return
    new, record_ids = {parcel.record_id for parcel in admitted.parcels}, iter(admitted.record_ids)
    for arrivals, outcome in posts:
        own = new.intersection(islice(record_ids, len(arrivals)))
        new -= own
        outcome.set_result(len(own))


def _store_in_slices(source: Processor, arrivals: Sequence[Arrival]) -> int:
    """If it fails midway the sender gets no 200 and sends all again, and what was stored counts as duplicates."""
    stored = 0
    # As in `funnels.deferred`, but in memory: rows that would undo a change, unless a later one has their key.
    deferred: dict[str, Arrival] = {}
    for start in range(0, len(arrivals), SLICE):
        chosen = arrivals[start : start + SLICE]
        later_keys = admission.key_hashes(source, chosen) if deferred else []
        overruled = [deferred.pop(key_hash) for key_hash in later_keys if key_hash in deferred]
        admitted = events.arrive(source, [*overruled, *chosen], more_to_come=True)
        deferred.update(admitted.deferred)
        stored += len(admitted.parcels)
    not_overruled = list(deferred.values())
    for start in range(0, len(not_overruled), SLICE):
        stored += len(events.arrive(source, not_overruled[start : start + SLICE]).parcels)
    return stored
