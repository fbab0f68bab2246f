"""The ledger of one record at a receiver: the lines of every step, in any funnel, that has written to it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from django.utils import timezone

from funnels import identity, parts
from funnels.models import Processor, Record
from funnels.parcels import Parcel
from processors.net import long_calls
from processors.paths import Data
from reliability.delivery.ledger import BUSY_WAIT
from reliability.models import IdempotencyKey
from storage import bulk
from storage.text import digest, dumps

State = IdempotencyKey.State
SEARCH_LAG = timedelta(minutes=1)
# A write may take a token, an update, a search and a create, each with the longest timeout.
LONGEST_CALL = timedelta(seconds=4 * long_calls.LONGEST_SECONDS)
IN_DOUBT = (State.BEGUN, State.UNKNOWN)


def content_of(payload: Data) -> str:
    return digest(dumps(payload))


class Thing:
    """What the ledger knows, as one step sees it. It reads and writes nothing."""

    def __init__(self, own: IdempotencyKey, others: Iterable[IdempotencyKey], generation: int) -> None:
        self.own, self.generation = own, generation
        # In the order of their writes.
        self.lines = sorted([*(line for line in others if line is not own), own], key=lambda line: line.turn)

    def newer_than(self, rank: str) -> list[IdempotencyKey]:
        """Also those that are newer than one of these: a stale version stays stale behind a revision with none."""
        others = [line for line in self.lines if line.rank not in ("", rank)]
        ranks = {line.rank for line in others if identity.is_newer(line.rank, rank)}
        return [
            line for line in others if any(line.rank == each or identity.is_newer(line.rank, each) for each in ranks)
        ]

    def must_wait_for(self, newer: Sequence[IdempotencyKey], payload: Data) -> bool:
        """Whether an older revision is held up by a newer write that may or may not have happened."""
        if any(self._is_unsettled(line) for line in newer):
            return True
        # A later write does not say which other fields the one in doubt has, so none can be added beneath it.
        settled = [line for line in newer if line.state not in IN_DOUBT]
        return len(settled) < len(newer) and self.own not in newer and self.beneath(settled, payload) is not None

    def _is_unsettled(self, line: IdempotencyKey) -> bool:
        """Its write may or may not have happened, and no later write has made that beside the point."""
        return line.state in IN_DOUBT and not any(each.state == State.DONE for each in self.newer_than(line.rank))

    def beneath(self, newer: Sequence[IdempotencyKey], payload: Data) -> Data | None:
        """An older revision's payload, with the fields that `newer` lines wrote as they stand. None if it adds none."""
        if self.own in newer or any(line.sent is None for line in newer):
            return None
        protected = {name for line in newer for name in line.sent}
        if payload.keys() <= protected:
            return None
        # A line in doubt has the turn of its last try, but the payload of an earlier write.
        settled = [line for line in self.lines if line.state not in IN_DOUBT]
        latest = {name: value for line in settled for name, value in (line.sent or {}).items()}
        return payload | {name: value for name, value in latest.items() if name in protected}

    def has(self, payload: Data) -> bool:
        """Whether this very payload was written, and nothing of Sluice's has changed its fields since."""
        if self.own.state != State.DONE and self.own.rank:
            # A person or a read-back has asked for it to be written again, or the last try is in doubt.
            return False
        written = [line for line in self.lines if line.rank]
        if len({line.remote_id for line in written}) > 1:
            return False
        held: Data | None = None
        wanted = dumps(payload)
        for line in written:
            if line.state != State.DONE or line.sent is None or line.differs or line.generation != self.generation:
                held = None
            elif dumps(line.sent) == wanted:
                held = line.sent
            elif held is not None:
                held = held | {name: value for name, value in line.sent.items() if name in held}
        return held is not None and dumps(held) == wanted

    def is_unchanged_by_replay(self, payload: Data, replay_id: int) -> bool:
        """The step makes what it made before, so what people have changed at the receiver since is left alone.

        Unless an earlier step of this replay has just written there, perhaps over this step's fields.
        """
        own = self.own
        if own.sent is None or own.generation != self.generation:
            # Under other credentials, it may have been written to another account.
            return False
        overwritten = any(line.turn > own.turn and line.replay_id == replay_id for line in self.lines)
        return not overwritten and dumps(own.sent) == dumps(payload)

    def blocked_until(self, payload: Data, now: datetime) -> datetime | None:
        """An update that got no clear answer may still land, on top of whatever else is written meanwhile."""
        late = [(line.late_until, line.late_content) for line in self.lines if line.late_until]
        return max((until for until, content in late if until > now and content != content_of(payload)), default=None)

    def share_knowledge(self) -> None:
        """Give the step's own line the id that another has learnt, or the doubt that keeps a miss from counting."""
        own = self.own
        doubts = [line.doubt_since for line in self.lines if line.doubt_since]
        # Found again by key, in a search that may not show a record yet if it was created just now.
        doubts += [line.updated_at for line in self.lines if line.remote_id and line.generation != self.generation]
        known = [line for line in self.lines if line.remote_id and line.generation == self.generation]
        if own not in known:
            own.remote_id, own.reply = (known[-1].remote_id, known[-1].reply) if known else ("", None)
        if own.generation != self.generation:
            own.generation, own.sent = self.generation, None
        own.doubt_since = max(doubts, default=None)

    def disown_dropped_fields(self, payload: Data) -> list[IdempotencyKey]:
        """The step's line is about to forget fields that it overwrote, so the lines before it must forget them too.

        Returns those lines.
        """
        dropped = (self.own.sent or {}).keys() - payload.keys()
        earlier = [line for line in self.lines if line.turn < self.own.turn and dropped & (line.sent or {}).keys()]
        for line in earlier:
            line.sent = {name: value for name, value in line.sent.items() if name not in dropped}
        return earlier

    @property
    def last_turn(self) -> int:
        return self.lines[-1].turn


def last_written(line: IdempotencyKey) -> Data:
    """The fields of the line's payload that no other step has written since. For read-back."""
    if not line.thing:
        return dict(line.sent)
    later = IdempotencyKey.objects.filter(thing=line.thing, turn__gt=line.turn)
    overwritten = {name for each in later for name in (line.sent if each.state in IN_DOUBT else each.sent or ())}
    return {name: value for name, value in line.sent.items() if name not in overwritten}


def note_difference(line: IdempotencyKey) -> None:
    """Read-back found the record changed or gone, so no step may skip its next write. Hold the receiver's lock."""
    lines = IdempotencyKey.objects.all()
    (lines.filter(thing=line.thing) if line.thing else lines.filter(pk=line.pk)).update(differs=True)


def lines_holding(
    funnel_id: int, steps: Sequence[Processor], removals: Sequence[Parcel]
) -> dict[int, list[IdempotencyKey]]:
    """By parcel id, the lines by which those steps have written that part of an earlier revision, or may have."""
    key_hashes = {each.id: parts.whole_hash(funnel_id, each) for each in removals}
    revisions = dict(
        Record.objects.filter(key_hash__in=bulk.among({*key_hashes.values()})).values_list("pk", "key_hash")
    )
    lines = IdempotencyKey.objects.filter(record_id__in=bulk.among(revisions)).exclude(rank="").exclude(part="")
    step_ids, by_part = {step.pk for step in steps}, defaultdict(list)
    for line in lines:
        for part in parts.wholes(line.part) if line.processor_id in step_ids else []:
            by_part[revisions[line.record_id or 0], part].append(line)
    found = {parcel.id: by_part[key_hashes[parcel.id], parcel.part] for parcel in removals}
    return {parcel_id: held for parcel_id, held in found.items() if held}


def unsettled_until(lines: Sequence[IdempotencyKey]) -> datetime | None:
    """When to look again, if one of their writes is under way or may still land."""
    now = timezone.now()
    ends = [line.late_until for line in lines if line.late_until]
    ends += [line.doubt_since + SEARCH_LAG for line in lines if line.doubt_since and line.state == State.UNKNOWN]
    # A line whose worker died stays begun if its packet is never taken again.
    ends += [now + BUSY_WAIT for line in lines if line.state == State.BEGUN and now - line.updated_at < LONGEST_CALL]
    return max((end for end in ends if end > now), default=None)


def forget_content(lines: Sequence[IdempotencyKey]) -> None:
    """Another step is about to delete or change these records, so what was sent no longer says what is there."""
    IdempotencyKey.objects.filter(pk__in=bulk.among([line.pk for line in lines])).update(sent=None, read_back_at=None)
