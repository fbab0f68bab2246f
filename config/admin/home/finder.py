"""One box that finds a record by its key, or by any value that it arrived with or was given on its way."""

from collections import defaultdict
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.translation import gettext as _

from config.admin.base.navigation import may_open
from config.admin.base.operations import key_hashes
from config.admin.records.records import RecordAdmin, add_outcomes, glimpse
from config.ids import as_id
from funnels.models import Packet, Record
from funnels.packets import Packets
from reliability import search
from reliability.models import Action
from storage.text import storable

MOST = 50
# One page reads at most this many records, and offers to go further back.
STRETCH = 100_000


def find(request: HttpRequest) -> HttpResponse:
    if not may_open(request, Record):
        raise PermissionDenied
    text, before = storable(request.GET.get("q", "").strip()), request.GET.get("before", "")
    in_steps = "steps" in request.GET
    records, older = _search(text, as_id(before), in_steps) if text else ([], 0)
    add_outcomes(records)
    columns = RecordAdmin(Record, admin.site)
    corrected = _corrected_values(records)
    rows = [
        (each, columns.line(each), columns.time(each), glimpse(each.body), glimpse(corrected.get(each.pk)))
        for each in records
    ]
    context = {"title": _("Find a record"), "text": text, "rows": rows, "older": older, "in_steps": in_steps}
    return render(request, "admin/home/found.html", admin.site.each_context(request) | context)


def _search(text: str, before: int, in_steps: bool) -> tuple[list[Record], int]:
    """What was found, and the id below which nothing has been read yet, if any is left."""
    newest = Record.objects.order_by("-id").prefetch_related("funnel")
    exact = [] if before else list(newest.filter(key_hash__in=key_hashes(text))[:MOST])
    top = before or (newest.values_list("pk", flat=True).first() or 0) + 1
    floor = max(top - STRETCH, 0)
    words = search.words(text)
    stretch = newest.filter(pk__lt=top, pk__gte=floor).exclude(pk__in=[each.pk for each in exact])
    trail = Packet.objects.filter(record_id__lt=top, record_id__gte=floor) if in_steps else None
    found = list(stretch.filter(_with_all(words, trail))[:MOST])
    is_full = len(found) == MOST
    if is_full:
        floor = found[-1].pk
    if is_full and len(words) > 1 and not before:
        # Common words are in many records, which must not crowd out those that have them just as typed.
        exact += stretch.filter(search.has(text, "key", "body", loosely=True))[:MOST]
    unread_below = floor if newest.filter(pk__lt=floor).exists() else 0
    return list(dict.fromkeys(exact + found)), unread_below


def _with_all(words: list[str], trail: Packets | None) -> Q:
    """Each word may be in another place: the key, the body, a correction, or what a step of `trail` added."""
    wanted = Q()
    for word in words:
        corrections = _corrections().filter(search.has(word, "changes", loosely=True))
        places = search.has(word, "key", "body", loosely=True) | Q(pk__in=corrections.values("entry__record_id"))
        if trail is not None:
            holding = trail.filter(search.has(word, "data", "output", "remote_id", loosely=True))
            # All packets are read once, for the first word. For the others, only those of the records that are left.
            places |= Q(Exists(holding.filter(record=OuterRef("pk")))) if wanted else Q(pk__in=holding.values("record"))
        wanted &= places
    return wanted


def _corrections() -> QuerySet[Action]:
    return Action.objects.filter(changes__isnull=False)


def _corrected_values(records: list[Record]) -> dict[int, dict[str, Any]]:
    """By record id. They show why a record was found that did not arrive with the value."""
    found: dict[int, dict[str, Any]] = defaultdict(dict)
    for record_id, changes in _corrections().filter(entry__record__in=records).values_list("entry__record", "changes"):
        found[record_id] |= {name: after for name, (_before, after) in changes.items()}
    return found
