"""What a person can do to a funnel: run, cancel, pause and resume it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime

from django.contrib.auth.models import User
from django.db.models import Exists, F, OuterRef, Q
from django.utils import timezone
from django.utils.translation import gettext as _

from funnels import deferred, packets, transitions
from funnels.graph import Graph
from funnels.models import (
    UNFINISHED,
    Branch,
    Funnel,
    Packet,
    Permit,
    Processor,
    Progress,
    Reach,
    Run,
    State,
    Status,
    Trigger,
)
from processors.contract import PollingSource
from reliability.delivery.ledger import KeyState
from reliability.models import Action
from scheduling import consequences
from scheduling.consequences.actions import OUTDATED, STOPPED, Archiving, Resumption, Start
from scheduling.engine import following, requests, worker
from scheduling.engine.requests import Cause
from scheduling.triggers import schedules, starts
from scheduling.triggers.starts import AS_A_SLOT, Along
from storage.locks import Lock, locked


class Refused(Exception):
    """What was asked cannot be done now. The message says why, and nothing has changed."""


def run(
    funnel: Funnel,
    user: User | None,
    *,
    processor: Processor | None = None,
    whole: bool = True,
    on_run: worker.OnRun | None = None,
) -> list[Run]:
    """Start `processor`, or the roots, and return the first runs. A sync funnel's have ended by then.

    With `whole`, every descendant follows, Manual ones too. Without it this is "Run once", or,
    for the roots, what a slot does.
    """
    cause = Cause(Trigger.MANUAL, Reach.WHOLE if whole else Reach.BY_MODE, user_id=user.pk if user else None)
    with holding(funnel):
        _refuse_if_paused(funnel)
        graph = Graph(funnel)
        first = [graph.processors[processor.pk]] if processor else graph.roots
        below = [each for each in graph.with_descendants(first) if each not in first] if whole else []
        is_as_a_slot = not (processor or whole)
        along = AS_A_SLOT
        if not is_as_a_slot:
            declined = consequences.announce(Start(graph, first, whole))
            along = Along(stopped=STOPPED not in declined, outdated=OUTDATED not in declined)
        if not (funnel.is_sync or all(each.is_inline for each in first)):
            if is_as_a_slot:
                return starts.roots(funnel, replace(cause, trigger=Trigger.SCHEDULE))
            for each in below:
                starts.release_present(each, cause, along=along)
            return [starts.start(each, cause, along=along) for each in first]
    return [_run_inline(each, [each, *below], cause, on_run, along=along) for each in first]


def read(source: Processor, user: User | None, on_run: worker.OnRun | None = None) -> Run:
    """Have a polling source read what is new, such as an upload. Nothing that already waits there is released."""
    cause = Cause(Trigger.MANUAL, Reach.BY_MODE, user_id=user.pk if user else None)
    with holding(source.funnel):
        _refuse_if_paused(source.funnel)
        if not source.funnel.is_sync:
            return requests.request(source, cause.starting(source))
    return _run_inline(source, [], cause, on_run)


def _refuse_if_paused(funnel: Funnel) -> None:
    if funnel.paused:
        raise Refused(_("“%(funnel)s” is paused. Resume it first.") % {"funnel": funnel})


def _run_inline(
    first: Processor,
    releasing: Sequence[Processor],
    cause: Cause,
    on_run: worker.OnRun | None,
    *,
    along: Along = AS_A_SLOT,
) -> Run:
    with holding(first.funnel):
        if first.polls and first.runs.live().exists():
            raise Refused(_("“%(name)s” is being read just now. Try again when that has ended.") % {"name": first})
        opening = following.open_inline(first, cause.starting(first))
        for each in releasing:
            starts.release_present(each, cause, opening.caller, along=along)
    worker.run_inline(opening, on_run)
    return opening


def cancel(funnel: Funnel, user: User | None, processor: Processor | None = None) -> int:
    """Stop `processor` and all below it, or the whole funnel. Returns how many packets it leaves to a person."""
    with holding(funnel):
        graph = Graph(funnel)
        stopped = graph.with_descendants([processor] if processor else graph.roots)
        runs = funnel.runs.filter(processor__in=stopped)
        runs.filter(status=Status.QUEUED).update(status=Status.CANCELLED, finished_at=timezone.now())
        runs.filter(status=Status.RUNNING).update(cancel_requested=True)
        sources = [each for each in stopped if each.is_source]
        for source in sources:
            Progress.objects.filter(pk=source.pk).update(cancelled_unit=F("reading"), cancelled_unread=_unread(source))
        Progress.objects.filter(processor__in=stopped).update(retry_at=None, pace_at=None)
        _cancel_replays(graph, stopped)
        log(funnel, user, Action.Verb.CANCEL, processor.name if processor else "")
        count = sum(_left_by_live_runs(graph, each) for each in stopped)
        # A slot releases what waits for approval at a root.
        count += transitions.stop_held(packets.at(sources, State.WAITING))
        return count + transitions.withdraw(packets.at(stopped, *UNFINISHED, State.QUEUED))


def _cancel_replays(graph: Graph, stopped: Sequence[Processor]) -> None:
    """Or their next records would come to the steps that have just been stopped."""
    leading_there = {*stopped, *(each for step in stopped for each in graph.ancestors(step))}
    unfinished = Packet.objects.filter(replay_id=OuterRef("pk"), state__in=UNFINISHED, permit=Permit.RELEASED)
    going = Q(slices__isnull=False) | Q(Exists(unfinished))
    graph.funnel.replays.filter(going, processor__in=leading_there, cancelled_at=None).update(
        cancelled_at=timezone.now()
    )


def _left_by_live_runs(graph: Graph, processor: Processor) -> int:
    """A packet that a run has taken will wait here, or, if its call has begun, at the steps that follow."""
    taken = packets.at([processor], State.RUNNING).filter(permit=Permit.RELEASED)
    count = taken.count()
    if not count:
        return 0
    called = processor.keys.filter(packet_id__in=taken.values("pk"), run_id__in=taken.values("run_id"))
    sent = called.filter(state__in=[KeyState.BEGUN, KeyState.DONE]).count()
    following_steps = sum(link.branch == Branch.NEXT for link in graph.links_from(processor))
    return count - sent + sent * following_steps


def _unread(source: Processor) -> list[str]:
    kind = source.traits
    return [*kind.unread_units(source.pk), *deferred.units(source)] if issubclass(kind, PollingSource) else []


def pause(funnel: Funnel, user: User | None, until: datetime | None = None, *, archive: bool = False) -> None:
    """Stop all running. Webhooks are still stored, unless the funnel is archived."""
    with holding(funnel):
        if archive:
            consequences.announce(Archiving(funnel))
        funnel.paused_at, funnel.paused_until = funnel.paused_at or timezone.now(), until
        funnel.archived = archive
        funnel.save(update_fields=["paused_at", "paused_until", "archived"])
        funnel.runs.filter(status=Status.QUEUED).update(
            status=Status.CANCELLED, finished_at=timezone.now(), warning=_("The funnel was paused.")
        )
        log(funnel, user, Action.Verb.PAUSE)


def resume(funnel: Funnel, user: User | None) -> None:
    """Start the processors that have released input, and never a missed slot."""
    with holding(funnel):
        if not funnel.paused:
            return
        consequences.announce(Resumption(funnel))
        now = timezone.now()
        schedules.skip_until(funnel, min(funnel.paused_until or now, now))
        funnel.paused_at, funnel.paused_until, funnel.archived = None, None, False
        funnel.save(update_fields=["paused_at", "paused_until", "archived"])
        cause = Cause(Trigger.RESUME, user_id=user.pk if user else None)
        processors = list(funnel.processors.present().select_related("progress"))
        for each in processors:
            if _was_asked_to_read(each):
                requests.request(each, replace(cause, reads=True))
        starts.with_input(processors, cause)
        log(funnel, user, Action.Verb.RESUME)


def _was_asked_to_read(source: Processor) -> bool:
    """The pause cut an Auto source's reading short, or a person has handed the source something."""
    progress = source.progress
    if progress.reading and not progress.cancelled_unit and source.is_auto:
        return True
    return bool(set(_unread(source)) - {progress.reading, *progress.cancelled_unread})


@contextmanager
def holding(funnel: Funnel) -> Iterator[None]:
    """Hold the funnel's lock, with its pause as it stands now."""
    with locked(Lock.FUNNEL, funnel.pk):
        funnel.refresh_from_db(fields=["paused_at", "paused_until", "archived"])
        yield


def log(funnel: Funnel, user: User | None, verb: Action.Verb, note: str = "") -> None:
    Action.objects.create(funnel=funnel, user=user, verb=verb, note=note)
