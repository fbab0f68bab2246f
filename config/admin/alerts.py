"""Alerts, and the outbox."""

from typing import Any

from django.conf import settings
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.html import format_html_join
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from config.admin.common import badge, link_to, when
from config.admin.operations import FunnelFilter, OperationsAdmin, short
from reliability.alerts import incidents
from reliability.models import Incident, Message


class OpenFilter(admin.SimpleListFilter):
    title = gettext_lazy("status")
    parameter_name = "status"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("open", _("Open")), ("closed", _("Resolved"))]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Incident]) -> QuerySet[Incident]:
        return queryset.filter(closed_at__isnull=self.value() == "open") if self.value() else queryset


@admin.register(Incident)
class IncidentAdmin(OperationsAdmin):
    heading = gettext_lazy("Alerts")
    when_empty = gettext_lazy("No alerts here. When something needs a person, it is listed and its owner gets a mail.")
    list_display = ["time", "what", "standing", "owner"]
    list_filter = [OpenFilter, ("funnels", FunnelFilter)]
    list_select_related = ["owner", "acknowledged_by"]
    actions = ["acknowledge"]
    facts = ("standing", "owner", "time", "acknowledged", "people", "ended")
    page_template = "admin/operations/alert.html"
    operate_permission = "reliability.change_incident"

    @admin.display(description=gettext_lazy("opened"), ordering="id")
    def time(self, incident: Incident) -> str:
        return when(incident.opened_at)

    @admin.display(description=gettext_lazy("closed"))
    def ended(self, incident: Incident) -> str:
        return when(incident.closed_at)

    @admin.display(description=gettext_lazy("what happened"))
    def what(self, incident: Incident) -> str:
        lines = ((line.funnel, line.what) for line in incidents.wordings(incident))
        return format_html_join("", '<div class="prose"><b>{}:</b> {}</div>', lines)

    @admin.display(description=gettext_lazy("status"))
    def standing(self, incident: Incident) -> str:
        if incident.closed_at:
            return badge(_("Resolved"), "good")
        return badge(_("Acknowledged"), "warn") if incident.acknowledged_at else badge(_("Open"), "bad")

    @admin.display(description=gettext_lazy("acknowledged"))
    def acknowledged(self, incident: Incident) -> str:
        parts = [(incident.acknowledged_by or "",), (when(incident.acknowledged_at),)]
        return format_html_join(" ", "{}", parts) if incident.acknowledged_at else ""

    @admin.display(description=gettext_lazy("told"))
    def people(self, incident: Incident) -> str:
        return ", ".join(map(str, incident.told.all()))

    @admin.action(description=gettext_lazy("Acknowledge"), permissions=["operate"])
    def acknowledge(self, request: HttpRequest, chosen: QuerySet[Incident]) -> None:
        total, count = chosen.count(), incidents.acknowledge(chosen, self.operator(request))
        self.report(request, _("Acknowledged: %(count)s."), count, _("Already acknowledged: %(count)s."), total - count)

    def act(self, request: HttpRequest, incident: Incident) -> bool:
        self.acknowledge(request, Incident.objects.filter(pk=incident.pk))
        return True

    def details(self, request: HttpRequest, incident: Incident) -> dict[str, Any]:
        # The public address may not be the one by which this person came.
        lines = [(line, line.link.removeprefix(settings.SLUICE_URL)) for line in incidents.wordings(incident)]
        return {"title": str(incident).capitalize(), "lines": lines}


@admin.register(Message)
class MessageAdmin(OperationsAdmin):
    heading = gettext_lazy("Outbox")
    when_empty = gettext_lazy("No messages here. Alerts and daily mails are listed, with whether they have gone.")
    list_display = ["time", "user", "way", "about", "standing", "trouble"]
    list_filter = ["channel"]
    list_select_related = ["user"]
    facts = ("standing", "user", "way", "time", "gone", "next_try", "attempts", "error", "alert")
    page_template = "admin/operations/message.html"

    @admin.display(description=gettext_lazy("created"), ordering="id")
    def time(self, message: Message) -> str:
        return when(message.created_at)

    @admin.display(description=gettext_lazy("sent"))
    def gone(self, message: Message) -> str:
        return when(message.sent_at)

    @admin.display(description=gettext_lazy("next try"))
    def next_try(self, message: Message) -> str:
        return when(message.next_try_at)

    @admin.display(description=gettext_lazy("channel"))
    def way(self, message: Message) -> str:
        return message.get_channel_display()

    @admin.display(description=gettext_lazy("subject"))
    def about(self, message: Message) -> str:
        return short(message.subject)

    @admin.display(description=gettext_lazy("error"))
    def trouble(self, message: Message) -> str:
        return short(message.error)

    @admin.display(description=gettext_lazy("alert"))
    def alert(self, message: Message) -> str:
        return link_to(message.incident) if message.incident else ""

    @admin.display(description=gettext_lazy("status"))
    def standing(self, message: Message) -> str:
        if message.sent_at:
            return badge(_("Sent"), "good")
        return badge(_("Not sent yet"), "warn" if message.error else "busy")
