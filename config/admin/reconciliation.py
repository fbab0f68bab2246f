"""The daily reconciliation. It is worked out from the records as they stand, and stores nothing."""

from collections.abc import Sequence
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db.models import Exists, OuterRef
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from config.admin.operations import OperationsAdmin, list_address
from funnels.models import DayTotal, Funnel, Record
from reliability import reconciliation
from reliability.models import DailyReport
from reliability.reconciliation import LINES, Balance

PROBLEMS_SHOWN = 200
HEADLINES = {"arrived": _("Arrived"), "delivered": _("Delivered"), "queued": _("In the queue")}


class ChoiceForm(forms.Form):
    day = forms.DateField(
        label=_("Day"),
        required=False,
        validators=[MinValueValidator(date(2000, 1, 1)), MaxValueValidator(date(2999, 12, 31))],
        widget=forms.DateInput({"type": "date"}, "%Y-%m-%d"),
    )
    # Named as on the lists, so that one link form serves them all.
    funnel__id__exact = forms.ModelChoiceField(
        Funnel.objects.all(), label=_("Funnel"), required=False, empty_label=_("All funnels")
    )


def figure(name: str, balances: Sequence[Balance], day: date, funnel: Funnel | None) -> dict[str, Any]:
    """One line of the balance, added up, with the address of its records. Duplicates are not stored."""
    if name == "arrived":
        count = sum(each.arrived for each in balances)
        amounts = [each.amounts["received"] - each.amounts["duplicates"] for each in balances]
    else:
        count, amounts = sum(each.counts[name] for each in balances), [each.amounts[name] for each in balances]
    line = None if name in ("arrived", "received") else name
    records = list_address("funnels_record", day=day, line=line, funnel__id__exact=funnel.pk if funnel else None)
    return {
        "name": name,
        "label": LINES.get(name),
        "count": count,
        "amount": sum(amounts, Decimal()),
        "records": records if count and name != "duplicates" else "",
    }


def headlines(balances: Sequence[Balance], day: date, funnel: Funnel | None) -> list[dict[str, Any]]:
    return [figure(name, balances, day, funnel) | {"label": label} for name, label in HEADLINES.items()]


def active_on(day: date) -> list[Funnel]:
    that_day = {"funnel": OuterRef("pk"), "day": day}
    counted, stored = DayTotal.objects.filter(**that_day), Record.objects.filter(**that_day)
    return list(Funnel.objects.filter(Exists(counted) | Exists(stored)))


def report(day: date, funnel: Funnel | None) -> dict[str, Any]:
    found = {each: reconciliation.balance(each, day) for each in ([funnel] if funnel else active_on(day))}
    balances, chosen = list(found.values()), funnel.pk if funnel else None
    problems = [{"funnel": each, **problem} for each, balance in found.items() for problem in balance.problems]
    unbalanced = DailyReport.objects.filter(balanced=False).exclude(day=day).select_related("funnel")
    return {
        "day": day,
        "funnel": funnel,
        "previous": list_address("reliability_dailyreport", day=day - timedelta(days=1), funnel__id__exact=chosen),
        "next": list_address("reliability_dailyreport", day=day + timedelta(days=1), funnel__id__exact=chosen),
        "headlines": headlines(balances, day, funnel),
        "lines": [figure(name, balances, day, funnel) for name in LINES],
        "funnels": [(each, headlines([balance], day, each), balance.problems) for each, balance in found.items()],
        "destinations": [
            {**place, "funnel": each, "amount": Decimal(place["amount"])}
            for each, balance in found.items()
            for place in balance.destinations
        ],
        "problems": problems[:PROBLEMS_SHOWN],
        "problem_count": len(problems),
        "unbalanced": (unbalanced.filter(funnel=funnel) if funnel else unbalanced).order_by("-day")[:10],
    }


@admin.register(DailyReport)
class ReconciliationAdmin(OperationsAdmin):
    heading = _("Reconciliation")

    def get_urls(self) -> list[URLPattern]:
        return [path("", self.admin_site.admin_view(self.changelist_view), name="reliability_dailyreport_changelist")]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        form, context = ChoiceForm(request.GET), {}
        if form.is_valid():
            funnel = form.cleaned_data["funnel__id__exact"]
            day = form.cleaned_data["day"] or (funnel.day() if funnel else timezone.localdate())
            form, context = ChoiceForm(initial={"day": day, "funnel__id__exact": funnel}), report(day, funnel)
        return self.render(
            request, "admin/operations/reconciliation.html", {"title": self.heading, "form": form, **context}
        )
