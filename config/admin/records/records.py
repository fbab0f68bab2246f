"""Records, and each one's trace."""

from collections.abc import Iterator
from datetime import date, timedelta
from typing import Any

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.http import HttpRequest
from django.urls import URLPattern, path
from django.utils import timezone
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _

from config.admin.base.common import Tone, badge, when
from config.admin.base.operations import FunnelFilter, OperationsAdmin, key_hashes, short
from config.admin.base.values import as_json
from config.admin.records import downloads, timeline
from config.changes import as_text
from funnels import trace
from funnels.models import Funnel, Packet, Processor, Record
from reliability.accounting.outcomes import with_outcome
from reliability.accounting.reconciliation import LINES, OUTCOMES
from reliability.models import WrittenRow

TONES: dict[str, Tone] = {"delivered": "good", "in_flight": "busy", "queued": "warn", "diverted": "warn", "lost": "bad"}


def add_outcomes(records: list[Any]) -> None:
    found: Any = with_outcome(Record.objects.filter(pk__in=[each.pk for each in records]))
    results = dict(found.values_list("pk", "result"))
    superseded = trace.superseded_among([pk for pk, result in results.items() if result == "delivered"])
    for record in records:
        record.result, record.is_superseded = results[record.pk], record.pk in superseded


def glimpse(body: Any, length: int = 140) -> str:
    """A record's first values. They tell a person whose it is where the key is only a hash."""
    values = body.values() if isinstance(body, dict) else [body]
    shown = (as_text(each) for each in values if each not in (None, ""))
    return Truncator(" · ".join(shown)[:200]).chars(length)


class DayFilter(admin.SimpleListFilter):
    title = _("day")
    parameter_name = "day"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        week = {str(timezone.localdate() - timedelta(days=back)) for back in range(7)}
        return [(day, day) for day in sorted(week | {self.value() or max(week)}, reverse=True)]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Record]) -> QuerySet[Record]:
        if not (text := self.value()):
            return queryset
        try:
            # Naming the funnels lets the database use its index of funnel and day.
            return queryset.filter(day=date.fromisoformat(text), funnel__in=Funnel.objects.values("pk"))
        except ValueError as error:
            raise IncorrectLookupParameters(error) from None


class OutcomeFilter(admin.SimpleListFilter):
    title = _("outcome")
    parameter_name = "line"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [(name, LINES[name]) for name in OUTCOMES]

    def choices(self, changelist: Any) -> Iterator[Any]:
        """An outcome is worked out record by record, so choosing one also chooses a day."""
        everything, *lines = super().choices(changelist)
        day = "" if "day" in changelist.params else f"&day={timezone.localdate()}"
        yield everything
        yield from ({**line, "query_string": line["query_string"] + day} for line in lines)

    def queryset(self, request: HttpRequest, queryset: QuerySet[Record]) -> Any:
        found: Any = with_outcome(queryset)
        return found.filter(result=self.value(), members=None) if self.value() else queryset


class DestinationFilter(admin.SimpleListFilter):
    """Shown only when the reconciliation has linked to it."""

    title = _("destination")
    parameter_name = "delivered_by"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        if not (chosen := self.value()):
            return []
        names = {str(pk): name for pk, name in Processor.objects.values_list("pk", "name")}
        return [(chosen, names.get(chosen, chosen))]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Record]) -> QuerySet[Record]:
        try:
            there = Packet.objects.filter(record=OuterRef("pk"), processor_id=int(self.value() or 0), delivered=True)
        except ValueError as error:
            raise IncorrectLookupParameters(error) from None
        return queryset.filter(Exists(there))


class OverwrittenFilter(admin.SimpleListFilter):
    title = _("two-way sync")
    parameter_name = "overwritten"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("yes", _("Overwritten by the other side"))] if self.value() or WrittenRow.objects.exists() else []

    def queryset(self, request: HttpRequest, queryset: QuerySet[Record]) -> QuerySet[Record]:
        return trace.overwritten(queryset) if self.value() else queryset


@admin.register(Record)
class RecordAdmin(OperationsAdmin):
    heading = _("Records")
    when_empty = _("No records here. Everything that arrives at a funnel is listed, duplicates aside.")
    list_display = ["name", "funnel_link", "edition", "sum", "time", "line"]
    list_filter = [("funnel", FunnelFilter), DayFilter, OutcomeFilter, DestinationFilter, OverwrittenFilter]
    search_fields = ["key"]
    search_help_text = _("By the whole key. The box on Home finds a phone or any other value.")
    prefetched = ("funnel",)
    facts = ("line", "funnel_link", "key", "edition", "sum", "time")
    page_template = "admin/records/record.html"

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(downloads.view)
        return [path("files/<slug:ref>/", view, name="funnels_record_file"), *super().get_urls()]

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        if not search_term:
            return queryset, False
        return queryset.filter(key_hash__in=key_hashes(search_term)), False

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        changelist = super().get_changelist_instance(request)
        add_outcomes(list(changelist.result_list))
        return changelist

    @admin.display(description=_("key"))
    def name(self, record: Record) -> str:
        return short(record.key or f"#{record.pk}", 80)

    @admin.display(description=_("revision"))
    def edition(self, record: Record) -> int:
        return record.revision

    @admin.display(description=_("amount"))
    def sum(self, record: Record) -> str:
        return format(record.amount, "f") if record.amount or record.funnel.amount_field else "-"

    @admin.display(description=_("received"), ordering="id")
    def time(self, record: Record) -> str:
        return when(record.received_at, record.funnel.zone)

    @admin.display(description=_("outcome"))
    def line(self, record: Any) -> str:
        if not hasattr(record, "result"):
            add_outcomes([record])
        if record.is_superseded:
            return badge(_("Superseded"), "idle")
        return badge(LINES[record.result], TONES.get(record.result, "idle"))

    def details(self, request: HttpRequest, record: Record) -> dict[str, Any]:
        others = trace.revisions(record.funnel, record.key).exclude(pk=record.pk).reverse().only("revision")
        context = timeline.context(record)
        newer = others.filter(Q(version__gt=record.version) | Q(version=record.version, pk__gt=record.pk))
        made_by_steps = [[stop["packet"].data, stop["packet"].output] for stop in context["stops"]]
        files = downloads.links(request, record.body, record.meta, made_by_steps)
        return {
            **context,
            "body": as_json(record.body),
            "revisions": others[:20],
            "newer": newer.first(),
            "files": files,
        }
