"""The menu: what this person may open, and how much waits for them there."""

from dataclasses import dataclass
from typing import Any

from django.contrib import admin
from django.contrib.auth.models import Group, User
from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.translation import gettext as _

from funnels.models import Funnel, Packet, Run
from processors.models import Connection, Table, Variable
from reliability.accounting import overview
from reliability.models import DailyReport, IdempotencyKey, Incident, Message, QueueEntry

# Counting stops here, because the menu is on every page.
MOST = 999
# Pages with no entry of their own, by how their URL names start.
BELONGS_TO = {
    "funnels_record": "index",
    "find": "index",
    "funnels_approval": "funnels_approvals",
    "funnels_funnel_examples": "funnels_funnel_examples",
    "funnels_run_": "funnels_run_changelist",
    "funnels_replay": "funnels_run_changelist",
    "funnels_packet": "funnels_run_changelist",
    "funnels_": "funnels_funnel_changelist",
    "scheduling_": "funnels_funnel_changelist",
}


@dataclass
class Entry:
    label: str
    url: str
    current: bool
    count: str


def may_open(request: HttpRequest, model: Any) -> bool:
    return admin.site.get_model_admin(model).has_view_or_change_permission(request)


def open_incidents(request: HttpRequest) -> QuerySet[Incident]:
    """Those that this person may see."""
    return admin.site.get_model_admin(Incident).get_queryset(request).filter(closed_at=None)


def menu(request: HttpRequest) -> dict[str, list[Entry]]:
    here = getattr(request.resolver_match, "url_name", None) or ""
    here = next((name for start, name in BELONGS_TO.items() if here.startswith(start)), here)

    def entry(label: str, model: Any = None, waiting: Any = None, name: str = "") -> Entry | None:
        start = name or f"{model._meta.app_label}_{model._meta.model_name}_"
        if model and not may_open(request, model):
            return None
        url = reverse(f"admin:{name}" if name else f"admin:{start}changelist")
        count = 0 if waiting is None else waiting.order_by().values("pk")[: MOST + 1].count()
        shown_count = f"{MOST}+" if count > MOST else str(count or "")
        return Entry(label, url, here.startswith(start), shown_count)

    tasks = [
        entry(_("Home"), name="index"),
        entry(_("Funnels"), Funnel),
        entry(_("Queue"), QueueEntry, QueueEntry.objects.open()),
        entry(_("Approvals"), Packet, overview.awaiting_approval(), name="funnels_approvals"),
        entry(_("Runs"), Run),
        entry(_("Reconciliation"), DailyReport),
        entry(_("Alerts"), Incident, open_incidents(request)),
        entry(_("Examples"), name="funnels_funnel_examples") if request.user.has_perm("funnels.add_funnel") else None,
    ]
    settings = [
        entry(_("Connections"), Connection),
        entry(_("Tables"), Table),
        entry(_("Values"), Variable),
        entry(_("Idempotency keys"), IdempotencyKey),
        entry(_("Outbox"), Message),
        entry(_("Users"), User),
        entry(_("Groups"), Group),
        entry(_("Signing in"), name="signing_in") if request.user.has_perm("auth.change_user") else None,
        entry(_("My alerts"), name="my_alerts"),
        entry(_("Two-step sign-in"), name="two_steps"),
        entry(_("API tokens"), name="api_tokens"),
    ]
    return {"": list(filter(None, tasks)), _("Settings"): list(filter(None, settings))}
