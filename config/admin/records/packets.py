"""Packets: what waits at a step, and what a person can do about it."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from config.admin.base.common import Tone, badge, link_to, when
from config.admin.base.operations import FunnelFilter, OperationsAdmin, ProcessorFilter, key_hashes, short
from config.admin.records import approvals
from funnels import trace
from funnels.models import Packet, Permit, Record, State
from funnels.packets import Packets
from scheduling.actions import packets as packet_actions

TONES: dict[str, Tone] = {
    State.WAITING: "busy",
    State.PARKED: "busy",
    State.RUNNING: "busy",
    State.DONE: "good",
    State.QUEUED: "warn",
    State.DIVERTED: "warn",
}


def packet_tone(packet: Packet) -> Tone:
    needs_person = packet.state == State.WAITING and packet.permit != Permit.RELEASED
    return "warn" if needs_person else TONES.get(packet.state, "idle")


def packet_badge(packet: Packet) -> str:
    return badge(packet.get_state_display(), packet_tone(packet))


@admin.register(Packet)
class PacketAdmin(OperationsAdmin):
    heading = gettext_lazy("Packets")
    when_empty = gettext_lazy("No packets here. A packet is one record's stop at one processor.")
    list_display = ["record_key", "funnel_link", "step", "standing", "why", "due"]
    list_display_links = None
    list_filter = ["state", "permit", ("processor__funnel", FunnelFilter), ("processor", ProcessorFilter)]
    search_fields = ["record__key"]
    search_help_text = gettext_lazy("By the record's whole key.")
    actions = ["approve", "send_now", "dismiss"]
    prefetched = ("record", "processor__funnel", "processor__progress")
    facts = ("standing", "record_key", "funnel_link", "step", "why", "due")

    def get_urls(self) -> list[URLPattern]:
        return [*approvals.urls(self), *super().get_urls()]

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        if not search_term:
            return queryset, False
        return queryset.filter(record__in=Record.objects.filter(key_hash__in=key_hashes(search_term))), False

    @admin.display(description=gettext_lazy("key"))
    def record_key(self, packet: Packet) -> str:
        record = getattr(packet, "record", None)
        return link_to(record, short(record.key + packet.part, 80)) if record else _("The record is missing")

    @admin.display(description=gettext_lazy("state"))
    def standing(self, packet: Packet) -> str:
        return packet_badge(packet)

    @admin.display(description=gettext_lazy("why"))
    def why(self, packet: Packet) -> str:
        return short(trace.explain(packet, packet.processor.funnel))

    @admin.display(description=gettext_lazy("due"))
    def due(self, packet: Packet) -> str:
        return when(packet.due_at, packet.processor.funnel.zone)

    @admin.action(description=gettext_lazy("Approve"), permissions=["operate"])
    def approve(self, request: HttpRequest, packets: Packets) -> None:
        chosen, count = packets.count(), packet_actions.approve(packets, self.operator(request))
        left = _("Left as they were, being left out or not waiting for a person: %(count)s.")
        self.report(request, _("Approved: %(count)s."), count, left, chosen - count)

    @admin.action(description=gettext_lazy("Send now"), permissions=["operate"])
    def send_now(self, request: HttpRequest, packets: Packets) -> None:
        chosen, count = packets.count(), packet_actions.send_now(packets, self.operator(request))
        left = _("Left as they were, since they are not parked: %(count)s.")
        self.report(request, _("Going now: %(count)s."), count, left, chosen - count)

    @admin.action(description=gettext_lazy("Dismiss"), permissions=["operate"])
    def dismiss(self, request: HttpRequest, packets: Packets) -> HttpResponse | None:
        chosen = packets.count()
        if not (reason := self.reason(request)):
            explanation = _("Packets chosen: %(count)s. Those that are waiting or parked will go no further.")
            return self.ask_reason(request, _("Dismiss packets"), explanation % {"count": chosen}, _("Dismiss"))
        count = packet_actions.dismiss(packets, self.operator(request), reason)
        left = _("Left as they were, since they are neither waiting nor parked: %(count)s.")
        self.report(request, _("Dismissed: %(count)s."), count, left, chosen - count)
        return None
