"""The unprocessed queue."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.contrib.auth.models import User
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
from config.ids import LARGEST_ID
from processors.failures import FailureClass
from reliability import queue
from reliability.models import QueueEntry
from reliability.queue import Entries, Status
from scheduling import consequences
from scheduling.actions import packets as packet_actions
from storage import bulk
from storage.locks import Lock, locked
from storage.text import storable

COUNT = {200: shapes.Count, **ERRORS}
router = Router(tags=["Queue"], by_alias=True)


@router.get("/funnels/{slug}/queue", response={200: shapes.Page[shapes.Entry], **ERRORS})
def list_entries(request: HttpRequest, slug: str, paging: Query[Paging]) -> Json:
    """The open entries."""
    allowed(request, "reliability.view_queueentry")
    later = funnel_called(slug).entries.open().filter(pk__gt=paging.after).order_by("pk")
    ids = list(later.values_list("pk", flat=True)[: paging.limit + 1])
    return page(request, paging, answers.entries(QueueEntry.objects.filter(pk__in=bulk.among(ids))))


@router.post("/queue/{int:entry_id}/reprocess", response={200: shapes.Released, **ERRORS})
def reprocess(request: HttpRequest, entry_id: int, asked: shapes.CorrectionAsked | None = None) -> Json:
    """Send it back to the step that failed, corrected if `set` is given. An `unknown` one is so sent again."""
    with _still_open(request, entry_id, Status.DIVERTED) as (user, entries):
        entry = entries.get()
        if entry.data is None or entry.processor.removed_at:
            raise HttpError(409, _("Its data is no longer kept, or its step has been removed."))
        if asked and asked.changes:
            queue.correct(entry, {storable(name): value for name, value in asked.changes.items()}, user)
        with consequences.collected() as heard:
            count = packet_actions.reprocess(entries, user)
        return {"count": count, **answers.warnings(heard)}


@router.post("/queue/{int:entry_id}/dismiss", response=COUNT)
def dismiss(request: HttpRequest, entry_id: int, asked: shapes.DismissalAsked | None = None) -> Json:
    with _still_open(request, entry_id) as (user, entries):
        if not (asked and asked.reason.strip()):
            raise HttpError(400, _("Say why, in `reason`."))
        return {"count": queue.dismiss(entries, user, asked.reason)}


@router.post("/queue/{int:entry_id}/confirm", response=COUNT)
def confirm(request: HttpRequest, entry_id: int) -> Json:
    """Say that an `unknown` one did arrive."""
    with _still_open(request, entry_id) as (user, entries):
        if not entries.filter(failure=FailureClass.UNKNOWN).exists():
            raise HttpError(409, _("Entry %(id)s is not one whose outcome is unknown.") % {"id": entry_id})
        return {"count": packet_actions.confirm(entries, user)}


@router.post("/queue/{int:entry_id}/accept", response=COUNT)
def accept(request: HttpRequest, entry_id: int) -> Json:
    """Keep the receiver's version of a record that read-back found changed."""
    with _still_open(request, entry_id) as (user, entries):
        if not queue.acceptable(entries).exists():
            refusal = _("Entry %(id)s has no receiver's version to keep. Its error is: %(error)s")
            raise HttpError(409, refusal % {"id": entry_id, "error": entries.get().error})
        return {"count": packet_actions.accept(entries, user)}


@contextmanager
def _still_open(request: HttpRequest, entry_id: int, *or_else: Status) -> Iterator[tuple[User, Entries]]:
    """Under the funnel's lock, so that of two callers one gets 409."""
    user = allowed(request, "reliability.change_queueentry")
    entries = QueueEntry.objects.filter(pk=min(entry_id, LARGEST_ID))
    with locked(Lock.FUNNEL, *queue.funnel_ids(entries)):
        if not (status := entries.values_list("status", flat=True).first()):
            raise HttpError(404, _("There is no entry %(id)s.") % {"id": entry_id})
        if status not in (Status.OPEN, *or_else):
            said = _("Entry %(id)s is no longer open: %(status)s.")
            raise HttpError(409, said % {"id": entry_id, "status": Status(status).label})
        yield user, entries
