"""A record's trace, as its page shows it."""

from collections import defaultdict
from typing import Any

from django.utils.dateformat import format as format_date
from django.utils.translation import gettext as _

from config.admin.base.common import badge, when
from config.admin.base.editor import page_of
from config.admin.records import approvals, evidence
from config.admin.records.packets import packet_badge, packet_tone
from config.changes import change_rows
from funnels import trace, trail_queries
from funnels.models import UNFINISHED, Branch, Packet, Permit, Reason, Record, State
from processors.gathering import Joining
from reliability.evidence import story
from scheduling.replay import starts
from storage import bulk

MOST_ENDINGS = 8


def context(record: Record) -> dict[str, Any]:
    told = {each.stop.packet.pk: each for each in story.of_record(record)}
    stops, zone = [each.stop for each in told.values()], record.funnel.zone
    packets = {stop.packet.pk: stop.packet for stop in stops}
    entries = dict(record.entries.order_by("id").values_list("packet_id", "pk"))
    others = {each.partner_id for each in packets.values() if each.partner_id} - packets.keys()
    partners = dict(Packet.objects.filter(pk__in=bulk.among(others)).values_list("pk", "record_id"))
    was_replayed = any(each.replay_id for each in packets.values())
    present = {each.id for each in starts.present(trail_queries.trails([record.pk]))} if was_replayed else set(packets)
    below = defaultdict(list)
    for stop in stops:
        below[stop.packet.parent_id if stop.packet.parent_id in packets else None].append(stop)
    # One branch is followed to its end before the next begins.
    rows: list[dict[str, Any]] = []
    ahead = below[None][::-1]
    while ahead:
        stop = ahead.pop()
        packet = stop.packet
        ahead += below[packet.pk][::-1]
        parent = packets.get(packet.parent_id or 0)
        held = packet.state == State.WAITING and packet.permit != Permit.RELEASED
        is_superseded = trace.is_superseded(packet)
        rows.append(
            {
                "packet": packet,
                "badge": badge(_("Superseded"), "idle") if is_superseded else packet_badge(packet),
                # A member has passed the step, but whether all is well depends on its group.
                "tone": "idle" if packet.whole_id or is_superseded else packet_tone(packet),
                "time": when(packet.finished_at or packet.created_at, zone),
                "origin": _origin(stop, parent, below[parent.pk]) if parent else "",
                "explanation": _explanation(stop, record),
                "changes": change_rows(stop.changes),
                "failures": len(packet.errors or []),
                "decision": evidence.decision(told[packet.pk].decision),
                "events": evidence.events(told[packet.pk], zone),
                "is_detour": is_superseded or packet.state == State.DIVERTED,
                "entry": entries.get(packet.pk),
                "run": packet.run_id if told[packet.pk].run else None,
                "approval": approvals.address(packet.processor_id, packet.permit) if held else "",
                "ends": not [each for each in below[packet.pk] if not each.replay],
                "links": _links(stop, partners),
                "is_present": packet.pk in present,
                "may_replay": packet.pk in present and _may_replay(packet),
            }
        )
    endings = _endings([row for row in rows if row["is_present"]])
    return {
        "stops": rows,
        "endings": endings[:MOST_ENDINGS],
        "more_endings": len(endings[MOST_ENDINGS:]),
        "members": trace.members(record).only("part", "record__key") if record.members else [],
    }


def _endings(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """What heads the page. If a step diverted or superseded the record, what went well after that does not."""
    detours = [row for row in rows if row["is_detour"]]
    # A joined part ends where its record does.
    ended = [row for row in rows if row["ends"] and not (row["is_detour"] or _is_joined(row["packet"]))]
    done = [row for row in ended if row["packet"].state == State.DONE]
    others = [row for row in ended if row["packet"].state != State.DONE]
    return (detours + others) if detours else (others + done)


def _is_joined(packet: Packet) -> bool:
    return bool(packet.partner_id) and packet.processor.is_a(Joining)


def _may_replay(packet: Packet) -> bool:
    made_here = packet.direct or packet.branch == Branch.REMOVED or not (packet.parent_id or packet.processor.is_source)
    return not (made_here or packet.part or packet.state in UNFINISHED or packet.processor.removed_at)


def _links(stop: trace.Stop, partners: dict[int, int]) -> list[tuple[str, str]]:
    """`partners` has, by packet id, the records of those that are another record's."""
    packet, links = stop.packet, []
    if stop.replay:
        links.append((page_of(stop.replay), _("See the replay")))
    if packet.whole_id:
        links.append((page_of(Record(pk=packet.whole_id)), _("See the group")))
    if packet.partner_id in partners:
        label = _("See the record") if packet.direct else _("See the event")
        links.append((page_of(Record(pk=partners[packet.partner_id])), label))
    return links


def _origin(stop: trace.Stop, parent: Packet, siblings: list[trace.Stop]) -> str:
    if stop.packet.replay_id != parent.replay_id:
        return _("Replayed")
    forks = sum(each.packet.replay_id == parent.replay_id for each in siblings) > 1
    branch = Branch.FAILURE if parent.state == State.DIVERTED else Branch(parent.branch or Branch.NEXT)
    if branch != Branch.NEXT:
        return f"{parent.processor} → {branch.label}"
    return _("A branch from “%(step)s”") % {"step": parent.processor} if forks else ""


def _explanation(stop: trace.Stop, record: Record) -> str:
    packet = stop.packet
    if packet.state == State.PARKED and packet.reason == Reason.WINDOW and packet.due_at:
        opens = format_date(packet.due_at.astimezone(record.funnel.zone), "l H:i, j E")
        return _("Waiting for the window, which opens: %(time)s (%(zone)s).") % {
            "time": opens,
            "zone": record.funnel.zone,
        }
    # A replay is told among the acts.
    return trace.explain(packet, record.funnel) if stop.replay else stop.explanation
