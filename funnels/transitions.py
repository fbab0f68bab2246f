"""Every change of a packet's state: one verb for each edge of the diagram in docs/architecture.md.

A state has companion columns: `permit`, `reason`, `due_at`, `sweeping`, `rush` and `caller`. Each verb decides all
of them, so that nothing is left over from an earlier state. Nothing else writes them. Every verb needs the funnel's
lock, and acts only on those of the packets given that are in a state which it starts from.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

from django.db.models import F
from django.utils import timezone

from funnels import packets, trail_queries
from funnels.models import UNFINISHED, Branch, Packet, Permit, Processor, Progress, Reason, Run, State
from funnels.packets import Packets
from funnels.parcels import Child, Parcel
from funnels.trail_queries import TrailStop
from processors.contract import Item
from processors.failures import Failure
from storage import bulk
from storage.locks import Lock, require
from storage.text import dumps, loads, storable

# "Send now" lifts a step's window for this long. A packet that still has not gone then keeps to the window again.
RUSH_LASTS = timedelta(hours=1)
_NOT_PARKED: dict[str, Any] = {"reason": "", "due_at": None}
# What a person, or a waiting sender, gave the packet together with its release.
_NO_PRIVILEGES: dict[str, Any] = {"sweeping": False, "rush": False, "rush_until": None, "caller": None}
_UNMARKED: dict[str, Any] = {"mark": None, "waits_since": None}
_SAME_PRIVILEGES: dict[str, Any] = {name: F(name) for name in _NO_PRIVILEGES}


class Permission(NamedTuple):
    """What a new packet may do."""

    permit: int
    sweeping: bool = False
    caller: int | None = None


@dataclass(frozen=True)
class Landing:
    """How new records' packets start. Those that start parked are in the line of the funnel's hourly limit."""

    state: State = State.WAITING
    permit: Permit = Permit.RELEASED
    sweeping: bool = False
    caller: int | None = None
    run_id: int | None = None
    # The transaction that admits them also settles them, and writes them only then.
    is_settled_at_once: bool = False


def _move(chosen: Packets, state: State, permit: Permit | F, **columns: Any) -> int:
    """Every companion column that `columns` does not name is emptied."""
    require(Lock.FUNNEL)
    finished_at = None if state in UNFINISHED else timezone.now()
    values = {**_NOT_PARKED, **_NO_PRIVILEGES, "finished_at": finished_at, **columns}
    return chosen.update(state=state, permit=permit, **values)


# What the engine does


def arrive(source: Processor, parcels: Sequence[Parcel], landing: Landing, now: datetime) -> None:
    """The first packets of new records."""
    require(Lock.FUNNEL, source.funnel_id)
    if landing.is_settled_at_once:
        for parcel in parcels:
            parcel.unwritten = _as_child((parcel.record_id, None, source.pk, "", None, None, None, parcel.size))
        return
    paced = landing.state == State.PARKED
    bulk.insert(
        Packet,
        ["id", "record_id", "size"],
        [(parcel.id, parcel.record_id, parcel.size) for parcel in parcels],
        processor_id=source.pk,
        state=landing.state.value,
        permit=landing.permit.value,
        reason=Reason.PACING.value if paced else "",
        sweeping=landing.sweeping,
        caller=None if paced else landing.caller,
        run_id=landing.run_id,
        created_at=bulk.moment(now),
    )
    if paced and parcels:
        _start_pacing([source.pk])


def take(ids: Collection[int], run: Run) -> None:
    """Released packets, waiting or parked, that the caller has just read under the lock."""
    require(Lock.FUNNEL, run.funnel_id)
    bulk.assign(Packet, ids, state=State.RUNNING.value, run_id=run.pk, **_NOT_PARKED)


def wake(chosen: Packets) -> int:
    """Their time, or their turn under the hourly limit, has come."""
    return _move(chosen.filter(state=State.PARKED), State.WAITING, Permit.RELEASED, **_SAME_PRIVILEGES)


def make_due(chosen: Packets) -> int:
    """Their next run parks them anew, by the settings as they are then."""
    require(Lock.FUNNEL)
    return chosen.filter(state=State.PARKED).exclude(reason=Reason.PACING).update(due_at=timezone.now())


def redate(chosen: Packets, now: datetime) -> None:
    """The clock was ahead when some of these were handled. Their delays and limits count from `now` instead."""
    require(Lock.FUNNEL)
    for field in ("created_at", "refused_at", "limited_since", "waits_since"):
        chosen.filter(**{f"{field}__gt": now}).update(**{field: now})
    chosen.filter(rush_until__gt=now + RUSH_LASTS).update(rush_until=now + RUSH_LASTS)


def rescue(run: Run) -> int:
    """The packets of a run whose worker has died keep the permission that they have now."""
    taken = packets.at([run.processor], State.RUNNING).filter(run_id=run.pk)
    count = _move(taken, State.WAITING, F("permit"), interruptions=F("interruptions") + 1, **_SAME_PRIVILEGES)
    if not count:
        # It may have died inside the transaction that loaded its batch. This makes the next run mark what it takes.
        first = packets.ready(run.processor, run.caller).order_by("id").values("pk")[:1]
        Packet.objects.filter(pk__in=first, interruptions=0).update(interruptions=1)
    return count


def hand_to_workers(chosen: Packets) -> int:
    """A sync pass gives up packets that it owned."""
    require(Lock.FUNNEL)
    return chosen.filter(state=State.WAITING).update(caller=None)


def queue_delivered(parcel: Parcel, failure: Failure) -> bool:
    """Read-back found that the receiver differs."""
    done = packets.by_id([parcel.id]).filter(state=State.DONE)
    errors = parcel.errors_with(failure, timezone.now())
    return bool(_move(done, State.QUEUED, F("permit"), delivered=False, errors=errors))


# What people do


def release(chosen: Packets, *, sweeping: bool = False, caller: int | None = None) -> int:
    """Let waiting packets go. With `sweeping`, their descendants pass Manual steps too."""
    waiting = chosen.filter(state=State.WAITING)
    stopped = waiting.exclude(permit=Permit.RELEASED)
    steps = Processor.objects.filter(pk__in=stopped.values("processor_id")).select_related("funnel")
    # The hourly limit holds for these too, so they join its line.
    paced = [processor.pk for processor in steps if processor.is_paced]
    count = 0
    if paced:
        line = stopped.filter(processor_id__in=paced)
        count += _move(line, State.PARKED, Permit.RELEASED, reason=Reason.PACING, sweeping=sweeping)
        _start_pacing(paced)
    if sweeping or caller:
        waiting.filter(permit=Permit.RELEASED).update(sweeping=sweeping or F("sweeping"), caller=caller)
    return count + _move(stopped, State.WAITING, Permit.RELEASED, sweeping=sweeping, caller=caller)


def send_now(chosen: Packets) -> int:
    parked = chosen.filter(state=State.PARKED)
    return _move(parked, State.WAITING, Permit.RELEASED, sweeping=F("sweeping"), **_rush())


def withdraw(chosen: Packets, permit: Permit = Permit.WITHDRAWN) -> int:
    """Take the release away, so that they wait for a person. Returns how many were waiting or parked.

    A running packet keeps its state until its run settles it. A queued one is no longer reprocessed automatically.
    """
    released = chosen.filter(permit=Permit.RELEASED)
    count = _move(released.filter(state__in=[State.WAITING, State.PARKED]), State.WAITING, permit)
    released.filter(state__in=[State.RUNNING, State.QUEUED]).update(permit=permit, **_NO_PRIVILEGES)
    return count


def stop_held(chosen: Packets) -> int:
    """Packets that wait for approval now wait as Cancel's do, which no slot releases."""
    return _move(chosen.filter(state=State.WAITING, permit=Permit.HELD), State.WAITING, Permit.WITHDRAWN)


def lift_hold(chosen: Packets) -> None:
    """Their step has become Auto. What Cancel stopped stays stopped."""
    held = chosen.filter(permit=Permit.HELD)
    release(held)
    held.filter(state__in=[State.RUNNING, State.QUEUED]).update(permit=Permit.RELEASED)


def end_sweep(chosen: Packets) -> int:
    """They stay released, but their descendants wait at Manual steps."""
    require(Lock.FUNNEL)
    return chosen.filter(state__in=UNFINISHED, sweeping=True).update(sweeping=False)


def move_to(chosen: Packets, processor: Processor) -> int:
    """Their step is being removed. At the other, they wait for a person."""
    withdraw(chosen, Permit.HELD)
    return chosen.filter(state__in=[State.WAITING, State.QUEUED]).update(
        processor=processor, bundle="", direct=False, **_UNMARKED
    )


def dismiss(chosen: Packets, note: str) -> int:
    resting = chosen.filter(state__in=[State.WAITING, State.PARKED, State.QUEUED])
    # A join may be waiting for nothing but these parts.
    records = set(resting.exclude(part="").values_list("record_id", flat=True))
    count = _move(resting, State.DISMISSED, F("permit"), note=storable(note))
    if records:
        make_due(packets.by_id(list(trail_queries.parked_for_parts(records))))
    return count


def replay(step: Processor, replay_id: int, starts: Sequence[TrailStop], landing: Landing) -> None:
    """A new packet for each of `starts`, with the same data."""
    require(Lock.FUNNEL, step.funnel_id)
    paced = landing.state == State.PARKED
    bulk.insert(
        Packet,
        ["record_id", "parent_id", "part", "removed_part", "holder_id", "base_id", "size"],
        [(s.record_id, s.id, s.part, s.removed_part, s.holder_id, s.base_id, s.size) for s in starts],
        processor_id=step.pk,
        replay_id=replay_id,
        state=landing.state.value,
        permit=landing.permit.value,
        reason=Reason.PACING.value if paced else "",
        created_at=bulk.moment(timezone.now()),
    )
    if paced and starts:
        _start_pacing([step.pk])


def replace(chosen: Packets) -> int:
    """A replay takes the place of packets that have not passed their step."""
    unpassed = chosen.exclude(state__in=[State.RUNNING, State.DONE, State.FILTERED, State.REPLACED])
    return _move(unpassed, State.REPLACED, F("permit"))


def accept(chosen: Packets, note: str) -> int:
    """The receiver's version stands. A removed part's packet delivered nothing, so it ends as filtered."""
    queued = chosen.filter(state=State.QUEUED)
    count = _move(queued.filter(branch=Branch.REMOVED), State.FILTERED, F("permit"), note=note)
    return count + _move(queued, State.DONE, F("permit"), delivered=True, note=note)


def reprocess(chosen: Packets, attempts: int = 0) -> int:
    """Back to the step that failed, which counts `attempts` as already made."""
    failed = chosen.filter(state__in=[State.QUEUED, State.DIVERTED])
    fresh = {"attempts": attempts, "interruptions": 0, "refused_at": None, "limited_since": None, **_UNMARKED}
    return _move(failed, State.WAITING, Permit.RELEASED, **fresh)


def send_again(chosen: Packets) -> int:
    return _move(chosen.filter(state=State.DONE), State.WAITING, Permit.RELEASED, attempts=0, **_rush())


def _rush() -> dict[str, Any]:
    return {"rush": True, "rush_until": timezone.now() + RUSH_LASTS}


def _start_pacing(source_ids: Collection[int]) -> None:
    """Packets in the hourly limit's line have no due time of their own, so their source must have one."""
    Progress.objects.filter(pk__in=source_ids, pace_at=None).update(pace_at=timezone.now())


# What a run does with the packets that it has taken


class Ending(NamedTuple):
    """How a packet passed its step. The fields are its columns."""

    state: str
    branch: str
    children: int
    delivered: bool


class Way(NamedTuple):
    """How a packet ends and where it goes on, worked out once for all that are like it."""

    ending: Ending
    # Each child's processor id, and its permission.
    children: list[tuple[int, Permission]]


class Particulars(NamedTuple):
    """The columns of a finished packet that most leave empty."""

    remote_id: str = ""
    note: str = ""
    output: str | None = None
    output_on_base: bool = False


class _NotPassed(NamedTuple):
    """The columns of a packet that has not passed its step: it waits, is parked, or has failed."""

    state: str
    reason: str
    due_at: Any
    sweeping: bool
    rush: bool
    caller: int | None
    attempts: int
    errors: str | None
    refused_at: Any
    limited_since: Any
    finished_at: Any
    branch: str
    children: int


class Birth(NamedTuple):
    """A new packet below one of the batch."""

    parent: Parcel
    child: Child
    permission: Permission
    direct: bool = False
    # It stands at a split, for a part that its record no longer has.
    is_removal: bool = False

    def as_parcel(self, packet_id: int, now: datetime) -> Parcel:
        """As a run would load it, had it been stored."""
        parent, child = self.parent, self.child
        base, item = parent.base if child.base_id else None, parent.item
        if child.data is not None:
            data = {**base.data, **loads(child.data)} if base else loads(child.data)
            item = Item(data, item.meta, item.rank, item.marks)
        elif parent.replay:
            item = Item(item.data, item.meta, item.rank, item.marks)
        holder_id = child.holder_id if child.data is None else packet_id
        sweeping = self.permission.sweeping
        parcel = Parcel(packet_id, child.record_id, item, now, sweeping, holder_id, child.part, child.size, base)
        parcel.replay, parcel.unwritten = parent.replay, child
        return parcel


# A packet, and values for some of its columns.
_Change = tuple[Parcel, tuple[Any, ...]]
# By their columns, the rows of packets that are stored only now that they have been handled.
_NewRows = defaultdict[tuple[str, ...], list[tuple[Any, ...]]]
# As `_make`, but with no call into Python for each of a batch's packets.
_as_child, _as_birth = partial(tuple.__new__, Child), partial(tuple.__new__, Birth)


class Batch:
    """Collects what becomes of a run's packets. `write` then needs as many queries for 2,000 as for two."""

    def __init__(self, run: Run, now: datetime) -> None:
        require(Lock.FUNNEL, run.funnel_id)
        self.run, self.stamp = run, bulk.moment(now)
        self._at_finish = {"finished_at": self.stamp, **_NO_PRIVILEGES}
        self._finished: list[tuple[Parcel, Ending]] = []
        self._with_particulars: list[_Change] = []
        self._not_passed: list[tuple[Parcel, _NotPassed]] = []
        self.births: list[Birth] = []
        # By packet id, how many of its children stand for removed parts.
        self.removals_of: Counter[int] = Counter()

    def finish(self, parcel: Parcel, ending: Ending, particulars: Particulars | None = None) -> None:
        if particulars is None:
            self._finished.append((parcel, ending))
        else:
            self._with_particulars.append((parcel, (*ending, *particulars, *self._at_finish.values())))

    def pass_on(self, parcel: Parcel, way: Way, stored: tuple[Any, ...]) -> None:
        """`finish` and `add_child` at once, for a whole record. `stored` has the last fields of a `Child`."""
        self._finished.append((parcel, way.ending))
        for processor_id, permission in way.children:
            child = _as_child((parcel.record_id, parcel.id, processor_id, "", *stored))
            self.births.append(_as_birth((parcel, child, permission, False, False)))

    def add_child(self, parent: Parcel, child: Child, permission: Permission, direct: bool) -> None:
        self.births.append(Birth(parent, child, permission, direct))

    def add_removal(self, parent: Parcel, child: Child, permission: Permission) -> None:
        self.births.append(Birth(parent, child, permission, is_removal=True))
        self.removals_of[parent.id] += 1

    def park(self, parcel: Parcel, until: datetime, reason: Reason) -> None:
        """One that lost its release while it was running waits for a person instead."""
        if parcel.permit == Permit.RELEASED:
            self._leave(parcel, State.PARKED, until, reason)
        else:
            self.hand_back(parcel)

    def hand_back(self, parcel: Parcel) -> None:
        self._leave(parcel, State.WAITING)

    def queue(self, parcel: Parcel) -> None:
        self._leave(parcel, State.QUEUED)

    def divert(self, parcel: Parcel) -> None:
        self._leave(parcel, State.DIVERTED)

    def _leave(self, parcel: Parcel, state: State, due_at: datetime | None = None, reason: str = "") -> None:
        goes_on = state in UNFINISHED and parcel.permit == Permit.RELEASED
        row = _NotPassed(
            state=state.value,
            reason=str(reason),
            due_at=bulk.moment(due_at),
            sweeping=goes_on and parcel.sweeping,
            rush=goes_on and parcel.rush,
            caller=self.run.caller if goes_on and state == State.WAITING else None,
            attempts=parcel.attempts,
            errors=dumps(parcel.errors) if parcel.errors else None,
            refused_at=bulk.moment(parcel.refused_at),
            limited_since=bulk.moment(parcel.limited_since),
            finished_at=None if state in UNFINISHED else self.stamp,
            branch=str(parcel.branch),
            children=parcel.children,
        )
        self._not_passed.append((parcel, row))

    def _write(self, new_rows: _NewRows) -> None:
        """Update the packets that have rows. The others are added to `new_rows`, for the caller to insert."""
        if self._finished and self._finished[0][0].unwritten:
            self._add_new_rows(Ending._fields, self._finished, new_rows, finished_at=self.stamp)
        else:
            self._assign_endings()
        self._store((*Ending._fields, *Particulars._fields, *self._at_finish), self._with_particulars, new_rows)
        self._store(_NotPassed._fields, self._not_passed, new_rows)

    def _assign_endings(self) -> None:
        """Most packets of a batch end alike, and are written with one statement for each such ending."""
        alike: dict[Ending, list[int]] = defaultdict(list)
        for parcel, ending in self._finished:
            alike[ending].append(parcel.id)
        for ending, ids in alike.items():
            bulk.assign(Packet, ids, **ending._asdict(), **self._at_finish, run_id=self.run.pk)

    def _store(self, columns: tuple[str, ...], rows: Sequence[_Change], new_rows: _NewRows) -> None:
        """Either all of a batch's packets have rows already, or none has."""
        if rows and rows[0][0].unwritten:
            self._add_new_rows(columns, rows, new_rows)
        else:
            bulk.update(Packet, [*columns, "run_id"], [(*values, self.run.pk, parcel.id) for parcel, values in rows])

    def _add_new_rows(self, columns: tuple[str, ...], rows: Sequence[_Change], new_rows: _NewRows, **more: Any) -> None:
        first = rows[0][0]
        # A replay sets a parcel's time back to its record's first stop here.
        arrived = self.stamp if first.unwritten and first.unwritten.parent_id else bulk.moment(first.created_at)
        alike = (self.run.pk, arrived, *more.values())
        new_rows[("id", "replay_id", *Child._fields, *columns, "run_id", "created_at", *more)] += [
            (parcel.id, parcel.replay and parcel.replay.id, *parcel.unwritten, *values, *alike)  # type: ignore[misc]
            for parcel, values in rows
        ]

    def _insert_children(self) -> None:
        plain, unusual = [], []
        for parent, child, permission, direct, is_removal in self.births:
            if parent.removed_part or parent.replay or direct or is_removal:
                removal = (child.part, Branch.REMOVED.value) if is_removal else (parent.removed_part, "")
                unusual.append((*child, *permission, *removal, parent.replay and parent.replay.id, direct))
            else:
                plain.append((*child, *permission))
        columns = [*Child._fields, *Permission._fields]
        new = {"state": State.WAITING.value, "created_at": self.stamp}
        bulk.insert(Packet, columns, plain, **new)
        bulk.insert(Packet, [*columns, "removed_part", "branch", "replay_id", "direct"], unusual, **new)


def write(batches: Sequence[Batch]) -> None:
    """Batches of several steps share their inserts."""
    new_rows: _NewRows = defaultdict(list)
    for batch in batches:
        batch._write(new_rows)
    for columns, rows in new_rows.items():
        bulk.insert(Packet, columns, rows, permit=Permit.RELEASED.value)
    for batch in batches:
        batch._insert_children()
