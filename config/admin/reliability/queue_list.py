"""What stands around the queue's list: its filters, and the summary by cause."""

from collections.abc import Iterator
from typing import Any

from django.contrib import admin
from django.db.models import Count, Min
from django.http import HttpRequest
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _

from config.admin.base.common import when
from funnels.models import Processor
from processors import stored_errors
from processors.failures import FailureClass
from reliability import queue
from reliability.queue import Entries, Status
from storage.text import storable

CAUSES_SHOWN = 8


class StatusFilter(admin.SimpleListFilter):
    title = _("status")
    parameter_name = "status"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [*Status.choices, ("all", _("All"))]

    def value(self) -> str:
        return super().value() or Status.OPEN

    def choices(self, changelist: Any) -> Iterator[Any]:
        # The first is Django's own "All", which here would mean the open ones.
        yield from list(super().choices(changelist))[1:]

    def queryset(self, request: HttpRequest, queryset: Entries) -> Entries:
        return queryset if self.value() == "all" else queryset.filter(status=self.value())


class CauseFilter(admin.SimpleListFilter):
    """Shown only when the summary has linked to it."""

    title = _("cause")
    parameter_name = "cause"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        cause = self.value()
        return [] if cause is None else [(cause, Truncator(stored_errors.translated(cause)).chars(60))]

    def queryset(self, request: HttpRequest, queryset: Entries) -> Entries:
        return queryset.filter(cause=storable(self.value() or ""))


class OutdatedFilter(admin.SimpleListFilter):
    title = _("revision")
    parameter_name = "outdated"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("yes", _("A newer revision has passed the step"))]

    def queryset(self, request: HttpRequest, queryset: Entries) -> Entries:
        return queue.outdated(queryset) if self.value() else queryset


def causes(changelist: Any) -> dict[str, Any]:
    """The largest groups among the entries that match, each with the address of its entries."""
    grouped = changelist.queryset.prefetch_related(None).values("cause", "failure", "processor_id")
    groups = list(grouped.annotate(count=Count("pk"), oldest=Min("created_at")).order_by("-count", "oldest"))
    shown = groups[:CAUSES_SHOWN]
    steps = Processor.objects.select_related("funnel").in_bulk([group["processor_id"] for group in shown])
    for group in shown:
        step = steps[group["processor_id"]]
        filters = {"cause": group["cause"], "failure__exact": group["failure"], "processor__id__exact": step.pk}
        group.update(
            cause=stored_errors.translated(group["cause"]),
            step=step,
            failure=FailureClass(group["failure"]).label,
            oldest=when(group["oldest"], step.funnel.zone),
            address=changelist.get_query_string(filters),
        )
    return {
        "causes": shown,
        "other_causes": len(groups) - len(shown),
        "self_healing": queue.self_healing(changelist.queryset).count(),
        "acceptable": queue.acceptable(changelist.queryset).count(),
        "outdated": queue.outdated(changelist.queryset).count(),
    }
