"""Alerts: the list, each one's page, and "My alerts"."""

from typing import Any

from django.contrib import admin, messages
from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path
from django.utils.html import format_html_join
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from config.admin.base.common import badge, link_to, when
from config.admin.base.editor import posted
from config.admin.base.operations import FunnelFilter, OperationsAdmin
from config.admin.reliability import handover
from config.admin.reliability.contacts import AddressForm, ContactForm
from funnels.models import Funnel
from reliability.alerts import incidents, letters, people
from reliability.models import Contact, Incident


def own(request: HttpRequest) -> QuerySet[Incident]:
    """The alerts of which the signed-in person is the owner or a deputy. These need no permission."""
    me = request.user.pk or 0
    theirs = Incident.objects.filter(Q(owner=me) | Q(funnels__owner=me) | Q(funnels__deputy=me))
    return Incident.objects.filter(pk__in=theirs.values("pk"))


def is_responsible(request: HttpRequest) -> bool:
    me = request.user.pk or 0
    return Funnel.objects.filter(Q(owner=me) | Q(deputy=me)).exists() or own(request).exists()


class OpenFilter(admin.SimpleListFilter):
    title = gettext_lazy("status")
    parameter_name = "status"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("open", _("Open")), ("closed", _("Closed"))]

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
    change_list_template = "admin/reliability/alerts.html"
    page_template = "admin/reliability/alert.html"
    operate_permission = "reliability.change_incident"

    def get_urls(self) -> list[URLPattern]:
        return [
            path("mine/", self.admin_site.admin_view(self.my_alerts), name="my_alerts"),
            path("hand-over/", self.admin_site.admin_view(handover.view), name="hand_over"),
            *super().get_urls(),
        ]

    def sees_all(self, request: HttpRequest) -> bool:
        return super().has_view_permission(request)

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.sees_all(request) or is_responsible(request)

    def has_operate_permission(self, request: HttpRequest) -> bool:
        return super().has_operate_permission(request) or is_responsible(request)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Incident]:
        return super().get_queryset(request) if self.sees_all(request) else own(request).order_by("-id")

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return super().changelist_view(request, {"may_hand_over": request.user.has_perm(handover.PERMISSION)})

    def history_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> HttpResponse:
        # The stock page looks for the alert first, and would say that it does not exist.
        if not self.has_view_permission(request):
            raise PermissionDenied
        return super().history_view(request, object_id, extra_context)

    def get_list_filter(self, request: HttpRequest) -> Any:
        # The funnel filter would name other people's funnels.
        return self.list_filter if self.sees_all(request) else [OpenFilter]

    def may_acknowledge(self, request: HttpRequest) -> QuerySet[Incident]:
        return Incident.objects.all() if super().has_operate_permission(request) else own(request)

    def my_alerts(self, request: HttpRequest) -> HttpResponse:
        user = User.objects.get(pk=request.user.pk or 0)
        address = AddressForm(posted(request), instance=user)
        contact = ContactForm(posted(request), instance=Contact.objects.filter(user=user).first() or Contact(user=user))
        if address.is_valid() and contact.is_valid():
            with transaction.atomic():
                user.save(update_fields=["email"])
                contact.save()
            messages.success(request, _("Saved."))
            return redirect("admin:my_alerts")
        alerts = [(link_to(each, _("Open the alert")), self.what(each)) for each in own(request).filter(closed_at=None)]
        context = {
            "title": _("My alerts"),
            "heading": _("My alerts"),
            "address": address,
            "contact": contact,
            "alerts": alerts,
            "hand_over": handover.offer(request, user),
        }
        return self.render(request, "admin/reliability/my_alerts.html", context)

    @admin.display(description=gettext_lazy("opened"), ordering="id")
    def time(self, incident: Incident) -> str:
        return when(incident.opened_at)

    @admin.display(description=gettext_lazy("closed"))
    def ended(self, incident: Incident) -> str:
        return when(incident.closed_at)

    @admin.display(description=gettext_lazy("what happened"))
    def what(self, incident: Incident) -> str:
        lines = ((line.funnel, line.what) for line in letters.wordings(incident))
        return format_html_join("", '<div class="prose"><b>{}:</b> {}</div>', lines)

    @admin.display(description=gettext_lazy("status"))
    def standing(self, incident: Incident) -> str:
        if incident.ending in (Incident.Ending.HANDED_OVER, Incident.Ending.DROPPED):
            return badge(incident.get_ending_display(), "idle")
        if incident.closed_at:
            return badge(_("Resolved"), "good")
        if incident.ending:
            return badge(_("Quiet"), "idle")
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
        if not isinstance(request.user, User) or chosen.exclude(pk__in=self.may_acknowledge(request)).exists():
            raise PermissionDenied
        total, count = chosen.count(), incidents.acknowledge(chosen, request.user)
        self.report(request, _("Acknowledged: %(count)s."), count, _("Already acknowledged: %(count)s."), total - count)

    def act(self, request: HttpRequest, incident: Incident) -> bool:
        self.acknowledge(request, Incident.objects.filter(pk=incident.pk))
        return True

    def details(self, request: HttpRequest, incident: Incident) -> dict[str, Any]:
        return {
            "title": str(incident).capitalize(),
            "lines": letters.wordings(incident),
            "may_operate": self.may_acknowledge(request).filter(pk=incident.pk).exists(),
            "hand_over": "" if people.can_be_mailed(incident.owner) else handover.offer(request, incident.owner),
        }
