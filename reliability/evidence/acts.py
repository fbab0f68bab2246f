"""What people did to packets: noting it, and finding it again for a record's trace."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.contrib.auth.models import User
from django.db.models import F
from django.utils.translation import gettext as _

from funnels.models import Packet, Permit, Processor, Record, State
from funnels.packets import Packets
from funnels.trace import Correction
from reliability.models import Action
from storage.text import storable

Verb = Action.Verb
# These are not stored as such, but follow from what is.
RESEND, MADE_AUTO = "resend", "made_auto"
RELEASES = (Verb.APPROVE, Verb.RUN, Verb.RUN_WHOLE)


@dataclass
class Act:
    verb: str
    # Empty for a command, and for Sluice itself.
    who: str
    at: datetime
    note: str = ""
    # Of a correction: field by field [before, after], and when a reprocessing put it to use.
    changes: dict[str, list[Any]] = field(default_factory=dict)
    applied_at: datetime | None = None

    @property
    def text(self) -> str:
        wording = {
            Verb.CORRECT: _("Corrected by %(who)s."),
            Verb.REPROCESS: _("Reprocessed by %(who)s."),
            Verb.CONFIRM: _("Confirmed by %(who)s: it arrived."),
            Verb.ACCEPT: _("The receiver's version was kept by %(who)s."),
            Verb.DISMISS: _("Dismissed by %(who)s."),
            Verb.RELEASE_KEY: _("Its key was released by %(who)s, so that it can be sent again."),
            Verb.APPROVE: _("Approved by %(who)s."),
            Verb.SEND_NOW: _("Sent ahead of its time by %(who)s."),
            Verb.REPLAY: _("Replayed by %(who)s."),
            Verb.RUN: _("Released by %(who)s, who ran the step."),
            Verb.RUN_WHOLE: _("Released by %(who)s, who ran the whole funnel."),
            RESEND: _("Resent by %(who)s."),
            MADE_AUTO: _("Released by %(who)s, who made the step Auto."),
        }
        nobody = _("a command or Sluice itself") if self.verb == Verb.REPROCESS else _("a command")
        return wording[self.verb] % {"who": self.who or nobody}


def done_to(packet_ids: Collection[int]) -> dict[str, Any]:
    """An action's columns that name packets. A hundred thousand of them still make one row."""
    rows: list[list[int]] = []
    for pk in sorted(packet_ids):
        if rows and rows[-1][1] == pk - 1:
            rows[-1][1] = pk
        else:
            rows.append([pk, pk])
    return {"packets": rows, "last_packet_id": rows[-1][1]} if rows else {}


def note(step: Processor, user_id: int | None, verb: Verb, packet_ids: Collection[int], reason: str = "") -> None:
    Action.objects.create(
        funnel_id=step.funnel_id,
        user_id=user_id,
        who=User.objects.filter(pk=user_id or 0).values_list("username", flat=True).first() or "",
        verb=verb,
        note=storable(f"{step.name}: {len(packet_ids)}. {reason}".strip()),
        **done_to(packet_ids),
    )


def note_run(step: Processor, user_id: int | None, present: Packets, *, whole: bool) -> None:
    """A person's run is about to release those of `present` that wait for one."""
    held = list(present.exclude(permit=Permit.RELEASED).values_list("pk", flat=True))
    if held:
        note(step, user_id, Verb.RUN_WHOLE if whole else Verb.RUN, held)


def of_trail(record: Record, trail: Sequence[Packet]) -> dict[int, list[Act]]:
    """By packet id, oldest first."""
    if not trail:
        return {}
    actions = Action.objects.select_related("user")
    # A replay is told at the packet that it made.
    in_queue = actions.filter(entry__record=record).exclude(verb=Verb.REPLAY).annotate(at_packet=F("entry__packet_id"))
    pairs: list[tuple[Action, int]] = [(each, each.at_packet) for each in in_queue]
    for action in actions.filter(funnel=record.funnel, last_packet_id__gte=trail[0].pk).iterator(100):
        if action.packets[0][0] <= trail[-1].pk:
            pairs += [(action, _place(action, packet, trail).pk) for packet in _named(action, trail)]
    packets = {packet.pk: packet for packet in trail}
    found: dict[int, list[Act]] = defaultdict(list)
    for action, packet_id in sorted(pairs, key=lambda pair: pair[0].pk):
        if packet_id in packets:
            found[packet_id].append(_as_act(action, packets[packet_id]))
    for acts in found.values():
        _mark_applied(acts)
    return found


def corrections(acts: dict[int, list[Act]]) -> dict[int, list[Correction]]:
    """By packet id, those that have changed the packet's data."""
    return {
        packet_id: [Correction(act.applied_at, act.changes, act.note) for act in own if act.applied_at]
        for packet_id, own in acts.items()
    }


def _named(action: Action, trail: Sequence[Packet]) -> list[Packet]:
    def is_named(pk: int) -> bool:
        place = bisect_right(action.packets, pk, key=lambda row: row[0])
        return place > 0 and bool(pk <= action.packets[place - 1][1])

    return [packet for packet in trail if is_named(packet.pk)]


def _place(action: Action, packet: Packet, trail: Sequence[Packet]) -> Packet:
    """A key names the packet that first sent it, but the one that goes again is the latest replay's."""
    if action.verb != Verb.RELEASE_KEY:
        return packet
    same = [each for each in trail if (each.processor_id, each.part) == (packet.processor_id, packet.part)]
    replayed = [each for each in same if each.replay_id and each.created_at <= action.at]
    return next((each for each in reversed(replayed) if each.state != State.REPLACED), packet)


def _as_act(action: Action, packet: Packet) -> Act:
    who = action.user.get_username() if action.user else action.who
    verb, said = action.verb, action.note
    if verb == Verb.RELEASE_KEY and (packet.finished_at is None or packet.finished_at >= action.at):
        verb = RESEND
    elif action.packets and verb != Verb.RELEASE_KEY:
        # The note counts the packets, and a rejection's reason is the packet's own note.
        said = ""
    return Act(verb, who, action.at, said, action.changes or {})


def _mark_applied(acts: Sequence[Act]) -> None:
    """A correction takes effect only if the entry is then reprocessed, and not closed in another way."""
    pending: list[Act] = []
    for act in acts:
        if act.verb == Verb.CORRECT:
            pending.append(act)
            continue
        if act.verb == Verb.REPROCESS:
            for correction in pending:
                correction.applied_at = act.at
        if act.verb in (Verb.REPROCESS, Verb.CONFIRM, Verb.ACCEPT, Verb.DISMISS):
            pending = []
