"""What a person can do to chosen packets and queue entries, with the runs that this starts."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from django.contrib.auth.models import User
from django.db.models import Q, QuerySet
from django.utils import timezone

from funnels import packets, replaying, transitions
from funnels.models import Funnel, Permit, Processor, Progress, State, Trigger
from funnels.packets import Packets
from processors.failures import PASSING
from reliability import queue
from reliability.accounting import reconciliation
from reliability.delivery import by_hand, retries
from reliability.evidence import acts
from reliability.models import Action, IdempotencyKey, QueueEntry
from reliability.queue import Entries
from scheduling import consequences
from scheduling.consequences.actions import OUTDATED, OVERWRITES, Approval, Reprocessing
from scheduling.engine.requests import Cause
from scheduling.triggers import starts
from storage.locks import Lock, locked


def reprocess(entries: Entries, user: User | None) -> int:
    """Returns how many were still open. Leave `unknown` entries out unless a person chose to send them again."""
    declined = consequences.announce(Reprocessing(entries))
    if OVERWRITES in declined:
        entries = entries.exclude(pk__in=queue.edited_at_receiver(entries).values("pk"))
    if OUTDATED in declined:
        entries = entries.exclude(pk__in=queue.outdated(entries).values("pk"))
    return _reprocess(entries, user)


def _reprocess(entries: Entries, user: User | None) -> int:
    return _reopening(entries, user, lambda: queue.reprocess(entries, user))


def confirm(entries: Entries, user: User | None) -> int:
    return _reopening(entries, user, lambda: queue.confirm(entries, user))


def accept(entries: Entries, user: User | None) -> int:
    """Keep the receiver's version, for those of `entries` that have one. Nothing is sent."""
    with locked(Lock.FUNNEL, *queue.funnel_ids(entries)):
        reconciliation.reopen(queue.acceptable(entries).values("record_id"))
        return queue.accept(entries, user)


def approve(chosen: Packets, user: User | None) -> int:
    """Release packets that wait for a person. They go on through Auto children."""
    held = chosen.filter(state=State.WAITING).exclude(permit=Permit.RELEASED)
    if OUTDATED in consequences.announce(Approval(held)):
        held = held.exclude(pk__in=packets.outdated(held).values("pk"))
    with _acting(held, user, Action.Verb.APPROVE) as pinned:
        return transitions.release(pinned)


def send_now(chosen: Packets, user: User | None) -> int:
    """Parked packets go at once, whatever their step's delay and window."""
    with _acting(chosen.filter(state=State.PARKED), user, Action.Verb.SEND_NOW) as pinned:
        return transitions.send_now(pinned)


def dismiss(chosen: Packets, user: User | None, reason: str) -> int:
    """Reject waiting or parked packets. Their records count as dismissed."""
    resting = chosen.filter(state__in=[State.WAITING, State.PARKED])
    with _acting(resting, user, Action.Verb.DISMISS, reason) as pinned:
        return transitions.dismiss(pinned, f"{reason} ({user})" if user else reason)


def resend(keys: QuerySet[IdempotencyKey], user: User | None, reason: str) -> int:
    """Deliberately send again what these keys say is done. A key whose trace is gone is only released."""
    with locked(Lock.FUNNEL, *keys.order_by().values_list("processor__funnel_id", flat=True).distinct()):
        released = by_hand.release_keys(keys, user, reason)
        again = packets.by_id(replaying.latest_packets([key.packet_id for key in released if key.packet_id]))
        reconciliation.reopen(again.values("record_id"))
        transitions.send_again(again.filter(processor__removed_at=None))
        _start({key.processor_id for key in released}, Trigger.REPROCESS, user)
    return len(released)


def reprocess_after_outages(funnel: Funnel) -> int:
    """For `auto_reprocess`: probe with one entry every ten minutes, and send the rest once a call gets through."""
    now, moved = timezone.now(), 0
    outage = queue.self_healing(funnel.entries.all())
    for progress in Progress.objects.filter(pk__in=outage.values("processor_id")):
        entries = outage.filter(processor_id=progress.pk)
        if progress.last_ok_at:
            moved += _reprocess(entries.filter(failed_at__lt=progress.last_ok_at), None)
        oldest = entries.order_by("failed_at", "id").first()
        # A tick comes up to a minute early or late, so it would otherwise probe every eleven minutes.
        due = now - retries.PROBE_EVERY + timedelta(seconds=30)
        if oldest and max(oldest.failed_at, progress.last_probe_at or oldest.failed_at) <= due:
            Progress.objects.filter(pk=progress.pk).update(last_probe_at=now)
            moved += _probe(oldest)
    return moved


def _probe(entry: QueueEntry) -> int:
    """One call, with no retries after it."""
    # A bulk part goes again with the members that it had.
    bundle = packets.by_id([entry.packet_id or 0]).exclude(bundle="").values("bundle")
    mates = Q(processor_id=entry.processor_id, failure__in=PASSING, packet__bundle__in=bundle)
    one = QueueEntry.objects.filter(Q(pk=entry.pk) | mates).open()
    return _reopening(one, None, lambda: queue.reprocess(one, None, attempts=len(retries.STEPS)))


def _reopening(entries: Entries, user: User | None, reopen: Callable[[], dict[int, int]]) -> int:
    if not (funnel_ids := queue.funnel_ids(entries)):
        return 0
    with locked(Lock.FUNNEL, *funnel_ids):
        reconciliation.reopen(entries.values("record_id"))
        counts = reopen()
        _start(counts, Trigger.REPROCESS, user)
    return sum(counts.values())


@contextmanager
def _acting(chosen: Packets, user: User | None, verb: Action.Verb, note: str = "") -> Iterator[Packets]:
    """Gives the packets, pinned by id and locked. Afterwards it notes who acted, and starts their steps."""
    funnel_ids = chosen.order_by().values_list("processor__funnel_id", flat=True).distinct()
    with locked(Lock.FUNNEL, *funnel_ids):
        rows = list(chosen.order_by().values_list("pk", "processor_id"))
        yield packets.by_id([pk for pk, _processor in rows])
        step_ids = {step_id for _pk, step_id in rows}
        for step in Processor.objects.filter(pk__in=step_ids).select_related("funnel"):
            packet_ids = [pk for pk, step_id in rows if step_id == step.pk]
            acts.note(step, user.pk if user else None, verb, packet_ids, note)
        if verb != Action.Verb.DISMISS:
            _start(step_ids, Trigger.APPROVAL, user)


def _start(processor_ids: Iterable[int], trigger: Trigger, user: User | None) -> None:
    processors = Processor.objects.present().filter(pk__in=list(processor_ids)).select_related("funnel")
    starts.with_input(processors, Cause(trigger, user_id=user.pk if user else None))
