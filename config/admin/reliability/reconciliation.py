"""The daily reconciliation. A day is worked out from the records as they stand, unless it is large."""

from collections.abc import Sequence
from datetime import date, timedelta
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

from config.admin.base.common import when
from config.admin.base.editor import page_of
from config.admin.base.operations import OperationsAdmin, list_address
from config.admin.reliability.chart import chart
from config.roles import SEE_RECORDS
from funnels.models import DayTotal, Funnel, Record
from processors import stored_errors
from reliability.accounting import destinations, large_days, read_back, read_back_problems, reconciliation, sent_sums
from reliability.accounting.reconciliation import LINES, OTHER_OUTCOMES, Balance
from reliability.models import DailyReport

PROBLEMS_SHOWN = 200
CHART_DAYS = 30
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
        count = sum(each.counts[name] for each in balances)
        amounts = [each.amounts[name] for each in balances]
    line = None if name in ("arrived", "received") else name
    records = list_address("funnels_record", day=day, line=line, funnel__id__exact=funnel.pk if funnel else None)
    has_duplicates = name in ("received", "duplicates") and any(each.counts["duplicates"] for each in balances)
    return {
        "name": name,
        "label": LINES.get(name),
        "count": count,
        # Funnels count in different units and currencies, so their amounts are never added together.
        "amount": amounts[0] if len(amounts) == 1 else None,
        "records": records if count and not has_duplicates else "",
    }


def headline_labels(balances: Sequence[Balance]) -> dict[str, Any]:
    """What arrived, and then every line that is needed to add up to it."""
    rest = {name: LINES[name] for name in OTHER_OUTCOMES if any(each.counts[name] for each in balances)}
    return HEADLINES | rest


def headlines(
    labels: dict[str, Any], balances: Sequence[Balance], day: date, funnel: Funnel | None
) -> list[dict[str, Any]]:
    return [figure(name, balances, day, funnel) | {"label": label} for name, label in labels.items()]


def active_on(day: date) -> list[Funnel]:
    that_day = {"funnel": OuterRef("pk"), "day": day}
    counted, stored = DayTotal.objects.filter(**that_day), Record.objects.filter(**that_day)
    return list(Funnel.objects.filter(Exists(counted) | Exists(stored)))


def balances_of(day: date, funnel: Funnel | None, *, afresh: bool) -> dict[Funnel, Balance]:
    funnels = [funnel] if funnel else active_on(day)
    if afresh:
        return {each: reconciliation.balance(each, day) for each in funnels}
    reports = [] if funnel else DailyReport.objects.filter(day=day, final=True)
    final = {each.funnel_id: Balance.of(each) for each in reports}
    counted = large_days.balances([each for each in funnels if each.pk not in final], day)
    return {each: final.get(each.pk) or counted[each] for each in funnels}


def chart_days(funnel: Funnel, shown: Balance) -> list[Balance]:
    """The days up to today, or up to the shown one if that is older than the chart reaches."""
    today = funnel.day()
    last = today if (today - shown.day).days < CHART_DAYS else shown.day
    days = [last - timedelta(days=back) for back in reversed(range(CHART_DAYS))]
    known = {each.day: Balance.of(each) for each in funnel.reports.filter(day__in=days).exclude(day=today)}
    known[shown.day] = shown
    # Today, and any day that the daily job has not stored yet.
    for day in funnel.totals.filter(day__in=days).exclude(day__in=list(known)).values_list("day", flat=True):
        known[day] = large_days.balances([funnel], day)[funnel]
    return [known.get(day) or Balance(day) for day in days]


def read_back_now(funnel: Funnel, day: date) -> dict[str, Any]:
    comparable = read_back.of_day(funnel, day).exists()
    problems, left = read_back.begin_day(funnel, day)
    found = [{"funnel": funnel, **problem} for problem in problems]
    # What differs has gone to the queue, so a final report no longer holds.
    reconciliation.refresh(funnel, day)
    return {"comparable": comparable, "problems": found[:PROBLEMS_SHOWN], "count": len(found), "left": left}


def unsettled(funnels: list[Funnel], day: date, just_found: dict[str, Any]) -> dict[str, Any]:
    """Read-back's problems stay on the page until they are settled, whoever found them and when."""
    entries = read_back_problems.differing().filter(funnel__in=funnels, record__day=day)
    steps = list(read_back_problems.unreadable(funnels, day))
    problems = [
        {"funnel": each.funnel, "key": each.key, "problem": stored_errors.translated(each.error), "page": page_of(each)}
        for each in entries.select_related("funnel").defer("body", "data", "corrected").order_by("id")[:PROBLEMS_SHOWN]
    ]
    # A read-back that was started just now also knows why a step cannot be read, and of records that were dismissed.
    queued = set(entries.values_list("key", flat=True)) if just_found else set()
    others = [each for each in just_found.get("problems", []) if not each["key"] or each["key"] not in queued]
    if all(each["key"] for each in others):
        unread = _("“%(step)s” could not be read back. Sluice tries again every ten minutes.")
        others += [{"funnel": step.funnel, "problem": unread % {"step": step}} for step in steps]
    return {
        "problems": [*others, *problems][:PROBLEMS_SHOWN],
        "count": len(others) + entries.count(),
        "funnel_ids": {*entries.values_list("funnel_id", flat=True).distinct(), *(step.funnel_id for step in steps)},
        "left": just_found.get("left") or read_back_problems.overdue(funnels, day),
    }


def sums_sent(funnel: Funnel, day: date, *, afresh: bool) -> dict[str, Any]:
    if not afresh and sent_sums.are_too_many(funnel, day):
        return {"too_many_to_sum": True}
    return {"sent_sums": list(sent_sums.of_day(funnel, day).items())}


def lacks_amounts(funnel: Funnel, balance: Balance) -> bool:
    """The passport names a field, and nothing was found in it: neither in the records, nor in their parts."""
    held = [destinations.held(place)[1] for place in balance.destinations]
    return bool(funnel.amount_field and balance.arrived) and not any([*balance.amounts.values(), *held])


def report(day: date, funnel: Funnel | None, just_found: dict[str, Any], *, afresh: bool) -> dict[str, Any]:
    found = balances_of(day, funnel, afresh=afresh)
    balances, chosen = list(found.values()), funnel.pk if funnel else None
    labels = headline_labels(balances)
    problems = [
        {"funnel": each, "key": problem["key"], "problem": stored_errors.translated(problem["problem"])}
        for each, balance in found.items()
        for problem in balance.problems[:PROBLEMS_SHOWN]
    ]
    counted = [each.as_of for each in balances if each.as_of]
    unbalanced = DailyReport.objects.filter(balanced=False).exclude(day=day).select_related("funnel")
    return {
        "day": day,
        "funnel": funnel,
        "previous": list_address("reliability_dailyreport", day=day - timedelta(days=1), funnel__id__exact=chosen),
        "next": list_address("reliability_dailyreport", day=day + timedelta(days=1), funnel__id__exact=chosen),
        "as_of": when(min(counted), funnel.zone if funnel else None) if counted else "",
        "count_now": list_address("reliability_dailyreport", day=day, funnel__id__exact=chosen, afresh=1),
        "headlines": headlines(labels, balances, day, funnel),
        "duplicates": sum(each.counts["duplicates"] for each in balances),
        "lines": [figure(name, balances, day, funnel) for name in LINES],
        "funnels": [
            (each, headlines(labels, [balance], day, each), balance.problems) for each, balance in found.items()
        ],
        "destinations": [
            {**place, "funnel": each, "held": destinations.held(place), "lines": destinations.explanation(place)}
            for each, balance in found.items()
            for place in balance.destinations
        ],
        "chart": chart(chart_days(funnel, found[funnel])) if funnel else None,
        "has_amounts": len(balances) == 1,
        "lacks_amounts": funnel and lacks_amounts(funnel, found[funnel]),
        "problems": problems[:PROBLEMS_SHOWN],
        "problem_count": sum(len(each.problems) for each in balances),
        "unsettled": unsettled(list(found), day, just_found),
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
        form = ChoiceForm(request.GET)
        context: dict[str, Any] = {}
        if form.is_valid():
            funnel = form.cleaned_data["funnel__id__exact"]
            day = form.cleaned_data["day"] or (funnel.day() if funnel else timezone.localdate())
            if request.method == "POST" and funnel:
                self.operator(request)
                context["read_back"] = read_back_now(funnel, day)
            form = ChoiceForm(initial={"day": day, "funnel__id__exact": funnel})
            context |= report(day, funnel, context.get("read_back", {}), afresh="afresh" in request.GET)
            # The sum of one key is that record's own value.
            if funnel and request.user.has_perm(SEE_RECORDS):
                context |= sums_sent(funnel, day, afresh="afresh" in request.GET)
            context["may_operate"] = self.has_operate_permission(request)
        return self.render(
            request, "admin/reliability/reconciliation.html", {"title": self.heading, "form": form, **context}
        )
