"""The slot log."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _

from config.admin.base.common import Tone, badge, when
from config.admin.base.operations import FunnelFilter, OperationsAdmin, list_address
from funnels.models import Funnel
from scheduling.models import Slot

LATEST, NEAREST = 5, 2
TONES: dict[str, Tone] = {Slot.Outcome.FIRED: "good", Slot.Outcome.SKIPPED: "warn", Slot.Outcome.MISSED: "bad"}


class OutcomeFilter(admin.ChoicesFieldListFilter):
    def queryset(self, request: HttpRequest, queryset: QuerySet[Slot]) -> QuerySet[Slot] | None:
        return super().queryset(request, _past(queryset) if self.used_parameters else queryset)


@admin.register(Slot)
class SlotAdmin(OperationsAdmin):
    heading = _("Slot log")
    when_empty = _("No slots here. Each slot of a schedule is listed as fired, skipped or missed.")
    list_display = ["time", "funnel_link", "result", "explanation"]
    list_display_links = None
    list_filter = [("funnel", FunnelFilter), ("outcome", OutcomeFilter)]
    ordering = ["-at"]
    prefetched = ("funnel__schedule",)
    facts = ("result", "time", "funnel_link", "explanation")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Slot]:
        return _still_true(super().get_queryset(request))

    @staticmethod
    @admin.display(description=_("slot"), ordering="at")
    def time(slot: Slot) -> str:
        return when(slot.at, getattr(slot.funnel, "schedule", slot.funnel).zone)

    @staticmethod
    @admin.display(description=_("outcome"))
    def result(slot: Slot) -> str:
        if slot.is_ahead:
            return badge(_("Will be skipped"), "idle")
        return badge(slot.get_outcome_display(), TONES[slot.outcome])

    @staticmethod
    @admin.display(description=_("details"))
    def explanation(slot: Slot) -> str:
        if not slot.pass_id:
            return slot.get_why_display()
        runs = list_address("funnels_run", funnel__id__exact=slot.funnel_id, pass_id=slot.pass_id)
        return format_html('<a href="{}">{}</a>', runs, _("See its runs"))


def latest(funnel: Funnel) -> list[tuple[Any, ...]]:
    lines = _still_true(funnel.slots.all())
    ahead = lines.filter(outcome=Slot.Outcome.SKIPPED, at__gt=timezone.now()).order_by("at")[:NEAREST]
    slots = [*list(ahead)[::-1], *_past(lines).order_by("-at")[:LATEST]]
    return [(SlotAdmin.time(slot), SlotAdmin.result(slot), SlotAdmin.explanation(slot)) for slot in slots]


def _past(slots: QuerySet[Slot]) -> QuerySet[Slot]:
    return slots.exclude(outcome=Slot.Outcome.SKIPPED, at__gt=timezone.now())


def _still_true(slots: QuerySet[Slot]) -> QuerySet[Slot]:
    """A deleted schedule has no slots to come."""
    return slots.exclude(outcome=Slot.Outcome.SKIPPED, at__gt=timezone.now(), funnel__schedule=None)
