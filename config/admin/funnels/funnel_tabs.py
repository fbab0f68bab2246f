"""The tabs that a funnel's pages share."""

from dataclasses import dataclass
from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django.urls import reverse
from django.utils.translation import gettext as _

from config.admin.base.navigation import may_open
from config.admin.funnels import funnel_overview
from config.ids import as_id
from config.roles import OPERATE, SEE_RECORDS
from funnels.models import Funnel, Run
from reliability.models import DailyReport, QueueEntry

CANVAS = "funnels_funnel_change"
QUEUE = "reliability_queueentry_changelist"
# A list is one of the funnel's pages while it is narrowed to that funnel.
LISTS = ["funnels_run_changelist", QUEUE, "reliability_dailyreport_changelist"]
OWN_PAGES = [CANVAS, "funnels_funnel_dry_run", "funnels_funnel_versions", "funnels_funnel_passport"]


@dataclass
class Tab:
    label: str
    url: str
    current: bool
    is_queue: bool


def context(request: HttpRequest) -> dict[str, Any]:
    """Empty unless the page is one of a funnel's tabs."""
    match = request.resolver_match
    here = match.url_name if match else ""
    if match and here in OWN_PAGES:
        number = str(match.kwargs["object_id"])
    elif here in LISTS:
        number = request.GET.get("funnel__id__exact", "")
    else:
        return {}
    if not (as_id(number) and may_open(request, Funnel)):
        return {}
    funnel: Any = admin.site.get_model_admin(Funnel).get_object(request, number)
    if not funnel:
        return {}
    tabs = [Tab(label, _address(name, funnel), name == here, name == QUEUE) for name, label in _allowed(request)]
    return {
        "funnel": funnel,
        "state": funnel_overview.state(funnel, busy=funnel.busy, has_read_back_problems=funnel.has_read_back_problems),
        "tabs": tabs,
    }


def _allowed(request: HttpRequest) -> list[tuple[str, str]]:
    pages = [
        (CANVAS, _("Canvas"), True),
        ("funnels_run_changelist", _("Runs"), may_open(request, Run)),
        (QUEUE, _("Queue"), may_open(request, QueueEntry)),
        ("reliability_dailyreport_changelist", _("Reconciliation"), may_open(request, DailyReport)),
        ("funnels_funnel_dry_run", _("Dry run"), request.user.has_perms([OPERATE, SEE_RECORDS])),
        ("funnels_funnel_versions", _("Versions"), True),
        ("funnels_funnel_passport", _("Passport"), True),
    ]
    return [(name, label) for name, label, may in pages if may]


def _address(name: str, funnel: Funnel) -> str:
    if name in LISTS:
        return f"{reverse(f'admin:{name}')}?funnel__id__exact={funnel.pk}"
    return reverse(f"admin:{name}", args=[funnel.pk])
