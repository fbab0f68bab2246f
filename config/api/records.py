"""What has happened in a funnel, and what waits there for approval."""

import datetime

from django.http import HttpRequest
from django.utils.translation import gettext as _
from ninja import Query, Router
from ninja.errors import HttpError

from config import answers
from config.answers import Json
from config.api import shapes
from config.api.access import allowed, funnel_called
from config.api.paging import Paging, page
from config.api.shapes import ERRORS
from config.roles import OPERATE, SEE_RECORDS
from funnels import packets
from funnels.models import Funnel, Permit, State
from funnels.packets import Packets
from reliability.accounting import reconciliation
from scheduling import consequences
from scheduling.actions import packets as packet_actions
from storage import bulk
from storage.locks import Lock, locked
from storage.text import storable

router = Router(tags=["Records"], by_alias=True)


@router.get("/funnels/{slug}/runs", response={200: shapes.Page[shapes.Run], **ERRORS})
def runs(request: HttpRequest, slug: str, paging: Query[Paging]) -> Json:
    """The run log, oldest first."""
    allowed(request, "funnels.view_run")
    log = funnel_called(slug).runs.filter(pk__gt=paging.after).select_related("processor").order_by("pk")
    return page(request, paging, map(answers.run, log[: paging.limit + 1]))


@router.get("/funnels/{slug}/reconciliation", response={200: shapes.Balance, **ERRORS})
def reconcile(request: HttpRequest, slug: str, date: str = "") -> Json:
    """The balance of one day: today in the funnel's zone, unless `date` is given."""
    allowed(request, "reliability.view_dailyreport")
    funnel = funnel_called(slug)
    try:
        day = datetime.date.fromisoformat(date) if date else funnel.day()
    except ValueError:
        raise HttpError(400, _("`date` needs a day as YYYY-MM-DD.")) from None
    return reconciliation.balance(funnel, day).as_json()


@router.get("/funnels/{slug}/records/{path:key}", response={200: shapes.Trace, **ERRORS})
def trace(request: HttpRequest, slug: str, key: str) -> Json:
    allowed(request, SEE_RECORDS)
    if not (revisions := answers.revisions(funnel_called(slug), storable(key))):
        raise HttpError(404, _("%(slug)s has no record with the key “%(key)s”.") % {"slug": slug, "key": key[:100]})
    return {"key": key, "revisions": revisions}


@router.get("/funnels/{slug}/approvals", response={200: shapes.Page[shapes.Waiting], **ERRORS})
def approvals(request: HttpRequest, slug: str, paging: Query[Paging]) -> Json:
    """Packets that wait for a person, at a Manual step or after a Cancel."""
    allowed(request, "funnels.view_packet")
    funnel = funnel_called(slug)
    ids = _held(funnel).filter(pk__gt=paging.after).order_by("pk").values_list("pk", flat=True)[: paging.limit + 1]
    return page(request, paging, answers.waiting(funnel, packets.by_id(list(ids))))


@router.post("/funnels/{slug}/approve", response={200: shapes.Released, **ERRORS})
def approve(request: HttpRequest, slug: str, asked: shapes.ApprovalAsked) -> Json:
    """All of them, or none if one no longer waits."""
    user, funnel = allowed(request, OPERATE), funnel_called(slug)
    with locked(Lock.FUNNEL, funnel.pk), consequences.collected() as heard:
        count = packet_actions.approve(_named(funnel, asked.ids), user)
    return {"count": count, **answers.warnings(heard)}


@router.post("/funnels/{slug}/reject", response={200: shapes.Count, **ERRORS})
def reject(request: HttpRequest, slug: str, asked: shapes.RejectionAsked) -> Json:
    user, funnel = allowed(request, OPERATE), funnel_called(slug)
    if not asked.reason.strip():
        raise HttpError(400, _("Say why, in `reason`."))
    with locked(Lock.FUNNEL, funnel.pk):
        return {"count": packet_actions.dismiss(_named(funnel, asked.ids), user, storable(asked.reason))}


def _held(funnel: Funnel) -> Packets:
    return packets.at(funnel.processors.present(), State.WAITING).exclude(permit=Permit.RELEASED)


def _named(funnel: Funnel, ids: list[int]) -> Packets:
    chosen = _held(funnel).filter(pk__in=bulk.among(ids))
    if missing := set(ids) - set(chosen.values_list("pk", flat=True)):
        raise HttpError(409, _("Packet %(id)s does not wait for a person in this funnel.") % {"id": min(missing)})
    return chosen
