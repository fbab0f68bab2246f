"""Approvals: where packets wait for a person, and letting them go on or not."""

from collections.abc import Mapping
from typing import Any

from django import forms
from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import Count, Max, Min
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path, reverse
from django.utils.translation import gettext as _

from config.admin.base.common import allowed, badge, link_to, when
from config.admin.base.editor import posted
from config.admin.base.operations import OperationsAdmin
from config.admin.records import downloads
from config.ids import LARGEST_ID, as_id
from funnels import packets, parcels
from funnels.models import NEEDING_A_PERSON, Packet, Permit, Processor, State
from funnels.packets import Packets
from processors import kept_files
from processors.paths import Data
from scheduling.actions import funnels as funnel_actions
from scheduling.actions import packets as packet_actions

PER_PAGE = 50
MOST_COLUMNS = 30
VERBS = ("approve", "approve_all", "reject", "reject_all", "reject_outdated")


class IdsField(forms.TypedMultipleChoiceField):
    def valid_value(self, value: str) -> bool:
        return bool(as_id(value))


class DecisionForm(forms.Form):
    verb = forms.ChoiceField(choices=[(verb, verb) for verb in VERBS])
    ticked = IdsField(coerce=int, required=False)
    reason = forms.CharField(max_length=500, required=False)
    # What "all" meant when the page was shown.
    last = forms.IntegerField(min_value=0, max_value=LARGEST_ID)
    count = forms.IntegerField(min_value=0)


def urls(pages: OperationsAdmin) -> list[URLPattern]:
    def view(request: HttpRequest) -> HttpResponse:
        allowed(request, "funnels.view_packet")
        if request.method == "POST":
            pages.operator(request)
        if "processor" in request.GET:
            return _step_page(pages, request)
        context = {"title": _("Approvals"), "heading": _("Approvals"), "places": _places()}
        return pages.render(request, "admin/records/approvals.html", context)

    return [path("approvals/", pages.admin_site.admin_view(view), name="funnels_approvals")]


def address(processor_id: int, permit: int) -> str:
    return f"{reverse('admin:funnels_approvals')}?processor={processor_id}&permit={permit}"


def _waiting(processors: Any) -> Packets:
    return Packet.objects.filter(processor__in=processors, state=State.WAITING, permit__in=NEEDING_A_PERSON)


def _places(only: Processor | None = None) -> list[dict[str, Any]]:
    steps = {each.pk: each for each in ([only] if only else Processor.objects.present().select_related("funnel"))}
    rows = _waiting(list(steps)).values("processor_id", "permit")
    counted = rows.annotate(count=Count("*"), first=Min("created_at"), last=Max("id")).order_by("permit", "first")
    return [_place(steps[row["processor_id"]], row) for row in counted]


def _place(step: Processor, row: Mapping[str, Any]) -> dict[str, Any]:
    return {
        **row,
        "step": step,
        "url": address(step.pk, row["permit"]),
        "badge": badge(Permit(row["permit"]).label, "warn" if row["permit"] == Permit.HELD else "idle"),
        "since": when(row["first"], step.funnel.zone),
    }


def _step_page(pages: OperationsAdmin, request: HttpRequest) -> HttpResponse:
    number, asked = request.GET["processor"], request.GET.get("permit")
    known = Processor.objects.present().select_related("funnel")
    if not (step := known.filter(pk=as_id(number)).first()):
        raise Http404
    places = _places(step)
    usual = places[0]["permit"] if places else Permit.HELD
    permit = {str(each.value): each for each in NEEDING_A_PERSON}.get(asked or "", usual)
    waiting = _waiting([step]).filter(permit=permit)
    form = DecisionForm(posted(request))
    if form.is_bound:
        if not (problem := _decide(pages, request, step, waiting, form)):
            return redirect(address(step.pk, permit))
        messages.error(request, problem)
    here = next((place for place in places if place["permit"] == permit), None)
    listed = waiting.filter(pk__lte=here["last"] if here else 0)
    page = Paginator(listed.order_by("id"), PER_PAGE).get_page(request.GET.get("page"))
    outdated = set(packets.outdated(listed).values_list("pk", flat=True))
    shown = parcels.load(page.object_list) if page.paginator.count else []  # type: ignore[arg-type]
    cells = [_cells(request, parcel.item.data) for parcel in shown]
    names = list(dict.fromkeys(name for row in cells for name in row))
    names = [name for name in names if any(row.get(name) for row in cells)]
    context = {
        "title": f"{step.funnel}: {step}",
        "funnel": link_to(step.funnel),
        "here": here,
        "others": [place for place in places if place is not here],
        "page": page,
        "outdated": len(outdated),
        "current": page.paginator.count - len(outdated),
        "columns": [".".join(name) for name in names[:MOST_COLUMNS]],
        "more_columns": len(names[MOST_COLUMNS:]),
        "rows": [
            {
                "parcel": parcel,
                "is_outdated": parcel.id in outdated,
                "ticked": str(parcel.id) in request.POST.getlist("ticked"),
                "since": when(parcel.created_at, step.funnel.zone),
                "cells": [row.get(name, "") for name in names[:MOST_COLUMNS]],
            }
            for parcel, row in zip(shown, cells, strict=True)
        ],
        "reason": request.POST.get("reason", ""),
        "may_operate": pages.has_operate_permission(request),
    }
    return pages.render(request, "admin/records/approval_step.html", context)


def _cells(request: HttpRequest, data: Data) -> dict[tuple[str, ...], str]:
    """An object's fields get columns of their own, after the plain fields, which they must not crowd out."""
    objects = {name: value for name, value in data.items() if isinstance(value, dict) and not kept_files.is_file(value)}
    values: dict[tuple[str, ...], Any] = {(name,): value for name, value in data.items() if name not in objects}
    values |= {(name, inner): value for name, each in objects.items() for inner, value in each.items()}
    return {name: downloads.cell(request, value, 1000) for name, value in values.items()}


def _decide(pages: OperationsAdmin, request: HttpRequest, step: Processor, waiting: Packets, form: DecisionForm) -> str:
    """Act on the form, or say what stands in the way."""
    if not form.is_valid():
        return _("Nothing was changed: the form is incomplete, or the reason is over 500 characters.")
    given, user = form.cleaned_data, pages.operator(request)
    # `which` is "all", "outdated", or empty for the ticked ones.
    verb, _sep, which = given["verb"].partition("_")
    if not (which or given["ticked"]):
        return _("Tick at least one record.")
    reason = given["reason"] or (_("A newer revision has arrived.") if which == "outdated" else "")
    if verb == "reject" and not reason:
        return _("Give a reason for rejecting.")
    chosen = waiting.filter(pk__lte=given["last"]) if which else waiting.filter(pk__in=given["ticked"])
    expected = given["count"] if which else len(set(given["ticked"]))
    with funnel_actions.holding(step.funnel):
        # Cancel can put older packets among them.
        present = chosen.count()
        if present > expected:
            return _("More records wait here than the page showed. Look through them, and choose again.")
        outdated = packets.outdated(chosen)
        if verb == "reject":
            count = packet_actions.dismiss(outdated if which == "outdated" else chosen, user, reason)
        else:
            count = packet_actions.approve(chosen.exclude(pk__in=outdated.values("pk")) if which else chosen, user)
    done = _("Approved: %(count)s.") if verb == "approve" else _("Rejected: %(count)s.")
    pages.report(request, done, count, _("No longer waiting here: %(count)s."), expected - present)
    if verb == "approve" and count < present:
        left_out = _("Left out, as a newer revision has arrived: %(count)s.")
        messages.warning(request, left_out % {"count": present - count})
    return ""
