"""Read-back: does the receiver hold what was sent?"""

import time
from collections.abc import Sequence
from datetime import date
from typing import Any, NamedTuple

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from funnels import packets, parcels, transitions
from funnels.models import Funnel, Processor
from funnels.parcels import Parcel
from processors import paths
from processors.contract import Upsert
from processors.failures import Failure, FailureClass, Invalid, WrongResult
from processors.templates import as_text, local_time
from processors.values import dates
from processors.values.conditions import same
from reliability import queue
from reliability.accounting import read_back_problems, reconciliation
from reliability.delivery import rate_limits, retries, things
from reliability.delivery.calls import as_result
from reliability.models import IdempotencyKey, QueueEntry
from storage import bulk
from storage.locks import Lock, locked
from storage.text import digest, dumps

Keys = QuerySet[IdempotencyKey]
Problem = dict[str, str]
# A tick or a page gives read-back this long, and leaves the rest to the next tick.
TICK_SECONDS = 15


class Finding(NamedTuple):
    problem: str = ""
    # For a record that is there but changed: see `QueueEntry.differences`.
    differences: list[str] | None = None


def of_day(funnel: Funnel, day: date) -> Keys:
    """Every key that can be read back, and whose latest revision arrived on `day`."""
    return read_back_problems.comparable(IdempotencyKey.objects.filter(record__funnel=funnel, record__day=day))


def check_day(funnel: Funnel, day: date) -> list[Problem]:
    return _check(of_day(funnel, day), float("inf"), set())


def begin_day(funnel: Funnel, day: date) -> tuple[list[Problem], int]:
    """As much as a page can wait for. Returns the problems so far, and how many keys are left to the tick."""
    keys, checked = of_day(funnel, day), set[int]()
    problems = _check(keys, time.monotonic() + TICK_SECONDS, checked)
    with locked(Lock.FUNNEL, funnel.pk):
        left = keys.exclude(pk__in=bulk.among(checked))
        left.filter(read_back_at=None).update(read_back_at=timezone.now())
        return problems, left.count()


def check_due(*, all_of_it: bool = False) -> None:
    due = IdempotencyKey.objects.filter(read_back_at__lte=timezone.now(), processor__funnel__paused_at=None)
    deadline = float("inf") if all_of_it else time.monotonic() + TICK_SECONDS
    _check(read_back_problems.comparable(due), deadline, set())


def differences(sent: Any, held: Any) -> list[str]:
    """The fields that were sent and that the receiver holds otherwise. It may add fields, and retype them."""
    found = []
    for path, value in paths.leaves(sent):
        theirs = held
        for name in path:
            theirs = paths.child(theirs, name)
        if not _alike(value, theirs):
            shown = "" if theirs is paths.MISSING else as_text(theirs)[:80]
            values = {"field": ".".join(path), "theirs": shown, "ours": as_text(value)[:80]}
            found.append(_("%(field)s: “%(theirs)s” in place of: “%(ours)s”") % values)
    return found


def _alike(ours: Any, theirs: Any) -> bool:
    if paths.is_blank(ours) or paths.is_blank(theirs):
        return paths.is_blank(ours) == paths.is_blank(theirs)
    return same(ours, theirs) or dates.comes_back_as(ours, theirs)


def _check(keys: Keys, deadline: float, checked: set[int]) -> list[Problem]:
    """Adds the id of each key that it has compared to `checked`."""
    problems = []
    for processor in Processor.objects.filter(pk__in=keys.values("processor_id")):
        lines = keys.filter(processor=processor)
        checked_before = len(checked)
        try:
            problems += _check_step(processor, lines, deadline, checked)
            if len(checked) > checked_before:
                read_back_problems.note(processor, readable=True)
        except Exception as error:
            # Whatever stops one step, the others are still read back.
            if (trouble := as_result(error, processor)) is None:
                raise
            if isinstance(trouble, Failure) and trouble.cls == FailureClass.RATE_LIMITED and processor.connection_id:
                rate_limits.pause(processor.connection_id, trouble.retry_after)
            with transaction.atomic():
                lines.exclude(read_back_at=None).update(read_back_at=timezone.now() + retries.PROBE_EVERY)
            if isinstance(trouble, Failure):
                read_back_problems.note(processor, readable=False)
            cause = trouble.message if isinstance(trouble, Failure) else trouble.reason.label
            problem = _("“%(step)s” could not be read back: %(cause)s") % {"step": processor, "cause": cause}
            problems.append({"key": "", "problem": problem})
    return problems


def _check_step(processor: Processor, lines: Keys, deadline: float, checked: set[int]) -> list[Problem]:
    kind = rate_limits.build_outside_run(processor)
    if not isinstance(kind, Upsert):
        return []
    problems, generation = [], processor.connection.generation if processor.connection else 0
    for pk in list(lines.order_by("id").values_list("pk", flat=True)):
        if time.monotonic() > deadline:
            break
        if not (line := lines.filter(pk=pk).first()):
            continue
        found = parcels.load(packets.by_id([line.packet_id or 0])) if line.target == kind.target else []
        with local_time(kind.context.zone):
            finding = _compare(kind, found[0], line, generation) if found else Finding()
        if _is_accepted(line, finding):
            finding = Finding()
        checked.add(pk)
        if _conclude(processor, line, found, finding):
            problems.append({"key": line.key, "problem": finding.problem})
    return problems


def _compare(kind: Upsert, parcel: Parcel, line: IdempotencyKey, generation: int) -> Finding:
    try:
        # Under other credentials, the stored id may be a stranger's.
        remote_id = line.remote_id if line.generation == generation else _find(kind, parcel)
        held = kind.fetch(parcel.item, remote_id) if remote_id or line.generation == generation else None
    except Invalid as failure:
        return Finding(_("could not be read back: %(cause)s") % {"cause": failure.message})
    if held is None:
        return Finding(_("missing at the receiver"))
    # A record's own `id` may go along with the rest, but the receiver keeps its own there.
    taken = as_text(held.get("id")) == remote_id
    sent = things.last_written(line)
    compared = {name: value for name, value in sent.items() if not (taken and name == "id")}
    found = differences(compared, held)
    if not found:
        return Finding()
    return Finding(_("differs at the receiver: %(fields)s") % {"fields": "; ".join(found)}, _hashes(compared, held))


def _hashes(sent: Any, held: Any) -> list[str]:
    """One for each field that differs. Unlike the message, they cover whole values and have no language."""
    return [
        digest(name, dumps(held.get(paths.spelling(held, name))))
        for name, value in sent.items()
        if differences({name: value}, held)
    ]


def _is_accepted(line: IdempotencyKey, finding: Finding) -> bool:
    """Whether a person has chosen to keep these very values, and nothing was written since."""
    if not (finding.differences and line.differs):
        return False
    # Not by the line's packet: a replay that writes nothing gives the line a new one.
    entries = QueueEntry.objects.filter(record_id=line.record_id or 0, processor_id=line.processor_id)
    entry = entries.filter(packet__part=line.part, status=QueueEntry.Status.ACCEPTED).order_by("pk").last()
    if not entry:
        return False
    # An entry from 0.1.0 has only its message.
    return set(finding.differences) <= set(entry.differences) if entry.differences else entry.error == finding.problem


def _find(kind: Upsert, parcel: Parcel) -> str:
    [found] = kind.find_many([parcel.item])
    if isinstance(found, Exception):
        raise found
    return found


def _conclude(processor: Processor, line: IdempotencyKey, found: Sequence[Parcel], finding: Finding) -> bool:
    """Queue the packet if there is a problem. False if there is none, or the key was written again meanwhile."""
    problem = finding.problem
    # A look on demand does not replace the one that is still to come.
    if not problem and (line.read_back_at is None or line.read_back_at > timezone.now()):
        return False
    with locked(Lock.FUNNEL, processor.funnel_id), locked(Lock.RECEIVER, processor.connection_id or 0):
        unchanged = IdempotencyKey.objects.filter(pk=line.pk, updated_at=line.updated_at)
        if not (unchanged.update(read_back_at=None) and problem):
            return False
        parcel, failure = found[0], WrongResult(problem)
        things.note_difference(line)
        entries = QueueEntry.objects.filter(packet_id=parcel.id)
        # An open entry must say what is there now, or a person could keep a version that has since been deleted.
        earlier = entries.open().filter(failure=FailureClass.LOGIC).first()
        is_stale = earlier is not None and earlier.differences != finding.differences
        if transitions.queue_delivered(parcel, failure) or is_stale:
            queue.add(processor, [(parcel, failure, False)])
            entries.update(differences=finding.differences)
            reconciliation.reopen(packets.by_id([parcel.id]).values("record_id"))
    return True
