"""The unprocessed queue."""

import tempfile
from datetime import datetime
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.auth.models import User
from django.core.exceptions import BadRequest, PermissionDenied, ValidationError
from django.http import FileResponse, Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path
from django.utils import timezone
from django.utils.html import format_html
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from config.admin.base.common import Tone, badge, link_to, when
from config.admin.base.operations import FunnelFilter, OperationsAdmin, ProcessorFilter, history, list_address, short
from config.admin.base.values import as_json
from config.admin.records import downloads
from config.admin.records.records import glimpse
from config.admin.reliability.correction import CorrectionForm
from config.admin.reliability.queue_list import CauseFilter, OutdatedFilter, StatusFilter, causes
from funnels.models import Packet, Record
from processors import stored_errors
from processors.failures import Broken, FailureClass, Invalid
from processors.files.writing import CONTENT_TYPES
from reliability import queue, queue_export, search
from reliability.models import QueueEntry
from reliability.queue import Entries, Status
from scheduling import consequences
from scheduling.actions import packets as packet_actions
from storage.locks import Lock, locked

TONES: dict[str, Tone] = {
    Status.OPEN: "warn",
    Status.REPROCESSED: "good",
    Status.CONFIRMED: "good",
    Status.ACCEPTED: "good",
}


def version(entry: QueueEntry) -> str:
    """Changes with anything that happens to the entry, also when it closes and then opens again."""
    return f"{entry.status} {entry.failed_at.timestamp()} {entry.actions.count()}"


def as_seen(request: HttpRequest, entries: Entries) -> Entries:
    """Without those that failed after the list was shown: nobody has looked at them."""
    try:
        return entries.filter(failed_at__lte=request.POST["seen_at"]) if "seen_at" in request.POST else entries
    except ValidationError as error:
        raise BadRequest(error) from None


@admin.register(QueueEntry)
class QueueEntryAdmin(OperationsAdmin):
    heading = gettext_lazy("Queue")
    plural = gettext_lazy("queue entries")
    change_list_template = "admin/reliability/queue.html"
    when_empty = gettext_lazy("Nothing here. A record that cannot be handled is kept in this queue, whole.")
    list_display = ["time", "funnel_link", "step", "record_key", "contents", "trouble", "review"]
    list_display_links = ["time", "record_key"]
    list_filter = [
        CauseFilter,
        StatusFilter,
        ("funnel", FunnelFilter),
        "failure",
        ("processor", ProcessorFilter),
        OutdatedFilter,
    ]
    search_fields = ["key", "error", "body", "data", "corrected"]
    search_help_text = gettext_lazy("By key, error or any value in the body. A phone is found however it was typed.")
    actions = ["reprocess", "accept", "dismiss"]
    prefetched = ("funnel", "processor")
    facts = ("review", "failure_class", "funnel_link", "step", "time", "trace")
    page_template = "admin/reliability/entry.html"
    operate_permission = "reliability.change_queueentry"

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.export_view)
        return [path("export.<slug:file_format>", view, name="reliability_queueentry_export"), *super().get_urls()]

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        if not search_term:
            return queryset, False
        return queryset.filter(search.holds(search_term, *self.search_fields, loosely=True)), False

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        shared = {"seen_at": timezone.now().isoformat(), "may_operate": self.has_operate_permission(request)}
        response = super().changelist_view(request, shared)
        if "cl" in (context := getattr(response, "context_data", {})):
            context.update(causes(context["cl"]))
        return response

    def export_view(self, request: HttpRequest, file_format: str) -> HttpResponse | FileResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        if file_format not in CONTENT_TYPES:
            raise Http404
        made = tempfile.TemporaryFile()  # noqa: SIM115 (the response closes it)
        try:
            queue_export.export(self.get_changelist_instance(request).queryset, made, file_format)
        except IncorrectLookupParameters as error:
            made.close()
            raise BadRequest(error) from None
        except Invalid as error:
            made.close()
            messages.error(request, error.message)
            return redirect(f"{list_address('reliability_queueentry')}?{request.GET.urlencode()}")
        made.seek(0)
        response = FileResponse(made, content_type=CONTENT_TYPES[file_format])
        response["Content-Disposition"] = f'attachment; filename="queue-{timezone.localdate()}.{file_format}"'
        return response

    @admin.display(description=gettext_lazy("time"), ordering="failed_at")
    def time(self, entry: QueueEntry) -> str:
        return when(entry.failed_at, entry.funnel.zone)

    @admin.display(description=gettext_lazy("key"))
    def record_key(self, entry: QueueEntry) -> str:
        return short(entry.key, 60)

    @admin.display(description=gettext_lazy("data"))
    def contents(self, entry: QueueEntry) -> str:
        return short(glimpse(entry.data if entry.body is None else entry.body, 60))

    @admin.display(description=gettext_lazy("failure"), ordering="failure")
    def failure_class(self, entry: QueueEntry) -> str:
        return entry.get_failure_display()

    @admin.display(description=gettext_lazy("error"), ordering="cause")
    def trouble(self, entry: QueueEntry) -> str:
        return format_html("{}{}", entry.get_failure_display(), short(stored_errors.translated(entry.error)))

    @admin.display(description=gettext_lazy("status"))
    def review(self, entry: QueueEntry) -> str:
        return badge(entry.get_status_display(), TONES.get(entry.status, "idle"))

    @admin.display(description=gettext_lazy("record"))
    def trace(self, entry: QueueEntry) -> str:
        return link_to(Record(pk=entry.record_id), _("See its trace"))

    @admin.action(description=gettext_lazy("Reprocess"), permissions=["operate"])
    def reprocess(self, request: HttpRequest, entries: Entries) -> None:
        entries = as_seen(request, entries)
        certain = entries.exclude(failure=FailureClass.UNKNOWN)
        chosen, doubtful = certain.count(), entries.filter(failure=FailureClass.UNKNOWN).count()
        count = packet_actions.reprocess(certain, self.operator(request))
        left = _("Left as they were, being left out, closed or at a removed processor: %(count)s.")
        self.report(request, _("Reprocessing: %(count)s."), count, left, chosen - count)
        if doubtful:
            advice = _("Left out, as they may have arrived: %(count)s. Open each to say “It arrived” or “Send again”.")
            messages.warning(request, advice % {"count": doubtful})

    @admin.action(description=gettext_lazy("Keep the receiver's version"), permissions=["operate"])
    def accept(self, request: HttpRequest, entries: Entries) -> None:
        entries = as_seen(request, entries)
        chosen = entries.count()
        count = packet_actions.accept(entries, self.operator(request))
        left = _("Left as they were, being closed or having no receiver's version to keep: %(count)s.")
        self.report(request, _("Kept the receiver's version: %(count)s."), count, left, chosen - count)

    @admin.action(description=gettext_lazy("Dismiss"), permissions=["operate"])
    def dismiss(self, request: HttpRequest, entries: Entries) -> HttpResponse | None:
        entries = as_seen(request, entries)
        chosen = entries.count()
        if not (reason := self.reason(request)):
            explanation = _("Entries chosen: %(count)s. They will not be sent, and count as dismissed.")
            return self.ask_reason(request, _("Dismiss entries"), explanation % {"count": chosen}, _("Dismiss"))
        count = queue.dismiss(entries, self.operator(request), reason)
        self.report(request, _("Dismissed: %(count)s."), count, _("Already closed: %(count)s."), chosen - count)
        return None

    def act(self, request: HttpRequest, entry: QueueEntry) -> bool:
        user = self.operator(request)
        try:
            with locked(Lock.FUNNEL, entry.funnel_id):
                entry.refresh_from_db()
                if request.POST.get("version") == version(entry):
                    return self._decide(request, entry, user)
        except Broken as error:
            messages.error(request, _("Nothing was done. Mend the processor first: %(error)s") % {"error": error})
            return True
        messages.warning(request, _("This entry was dealt with after you opened it, so nothing was done."))
        return True

    def _decide(self, request: HttpRequest, entry: QueueEntry, user: User) -> bool:
        this, choice = QueueEntry.objects.filter(pk=entry.pk), request.POST.get("do")
        if choice not in self._choices(entry):
            messages.warning(request, _("That cannot be done to this entry."))
        elif choice == "dismiss":
            if not (reason := self.reason(request)):
                messages.error(request, _("Say why it is dismissed, in up to 500 characters."))
            else:
                self.report(request, _("Dismissed: %(count)s."), queue.dismiss(this, user, reason))
        elif choice == "accept":
            self.report(request, _("Kept the receiver's version: %(count)s."), packet_actions.accept(this, user))
        elif choice == "confirm":
            self.report(request, _("Confirmed: %(count)s."), packet_actions.confirm(this, user))
        else:
            if choice == "reprocess":
                if not (form := CorrectionForm(entry, request.POST)).is_valid():
                    return False
                queue.correct(entry, form.changes(), user)
            # The entry's own page has said that it is outdated, or what was changed at the receiver.
            with consequences.collected():
                self.report(request, _("Reprocessing: %(count)s."), packet_actions.reprocess(this, user))
        return True

    def _choices(self, entry: QueueEntry) -> set[str]:
        if entry.data is None or entry.status not in (Status.OPEN, Status.DIVERTED):
            return set()
        choices = {"dismiss"} if entry.status == Status.OPEN else set()
        if queue.acceptable(QueueEntry.objects.filter(pk=entry.pk)).exists():
            choices.add("accept")
        if entry.processor.removed_at:
            return choices
        return choices | ({"confirm", "resend"} if entry.failure == FailureClass.UNKNOWN else {"reprocess"})

    def details(self, request: HttpRequest, entry: QueueEntry) -> dict[str, Any]:
        errors = Packet.objects.filter(pk=entry.packet_id).values_list("errors", flat=True).first() or []
        return {
            "choices": self._choices(entry) if self.has_operate_permission(request) else set(),
            "self_healing": queue.self_healing(QueueEntry.objects.filter(pk=entry.pk)).exists(),
            "outdated": queue.outdated(QueueEntry.objects.filter(pk=entry.pk)).exists(),
            "version": version(entry),
            "form": CorrectionForm(entry, request.POST or None),
            "body": as_json(entry.original),
            "files": downloads.links(request, entry.original, entry.data, entry.corrected),
            "attempts": [
                (when(datetime.fromisoformat(each["at"]), entry.funnel.zone), stored_errors.translated(each["error"]))
                for each in errors
            ],
            "history": history(entry.actions.all(), entry.funnel),
        }
