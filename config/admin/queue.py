"""The unprocessed queue."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from django.contrib import admin, messages
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from config.admin.common import Tone, badge, link_to, when
from config.admin.correction import CorrectionForm
from config.admin.operations import FunnelFilter, OperationsAdmin, ProcessorFilter, as_json, history, short
from funnels.models import Packet, Record
from processors.failures import Broken, FailureClass
from reliability import queue
from reliability.models import QueueEntry
from reliability.queue import Entries, Status
from scheduling import desk
from storage.locks import Lock, locked

TONES: dict[str, Tone] = {Status.OPEN: "warn", Status.REPROCESSED: "good", Status.CONFIRMED: "good"}


def version(entry: QueueEntry) -> str:
    """Changes with anything that happens to the entry, also when it closes and then opens again."""
    return f"{entry.status} {entry.failed_at.timestamp()} {entry.actions.count()}"


class StatusFilter(admin.SimpleListFilter):
    title = gettext_lazy("status")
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


@admin.register(QueueEntry)
class QueueEntryAdmin(OperationsAdmin):
    heading = gettext_lazy("Unprocessed queue")
    when_empty = gettext_lazy("Nothing here. A record that cannot be handled is kept in this queue, whole.")
    list_display = ["time", "funnel_link", "step", "record_key", "failure_class", "trouble", "review"]
    list_display_links = ["time", "record_key"]
    list_filter = [StatusFilter, ("funnel", FunnelFilter), "failure", ("processor", ProcessorFilter)]
    search_fields = ["key", "error"]
    search_help_text = gettext_lazy("By key or error.")
    actions = ["reprocess", "dismiss"]
    prefetched = ("funnel", "processor")
    facts = ("review", "failure_class", "funnel_link", "step", "time", "trace")
    page_template = "admin/operations/entry.html"
    operate_permission = "reliability.change_queueentry"

    @admin.display(description=gettext_lazy("time"), ordering="failed_at")
    def time(self, entry: QueueEntry) -> str:
        return when(entry.failed_at, entry.funnel.zone)

    @admin.display(description=gettext_lazy("key"))
    def record_key(self, entry: QueueEntry) -> str:
        return short(entry.key, 60)

    @admin.display(description=gettext_lazy("failure"), ordering="failure")
    def failure_class(self, entry: QueueEntry) -> str:
        return entry.get_failure_display()

    @admin.display(description=gettext_lazy("error"), ordering="cause")
    def trouble(self, entry: QueueEntry) -> str:
        return short(entry.error)

    @admin.display(description=gettext_lazy("status"))
    def review(self, entry: QueueEntry) -> str:
        return badge(entry.get_status_display(), TONES.get(entry.status, "idle"))

    @admin.display(description=gettext_lazy("record"))
    def trace(self, entry: QueueEntry) -> str:
        return link_to(Record(pk=entry.record_id), _("See its trace"))

    @admin.action(description=gettext_lazy("Reprocess"), permissions=["operate"])
    def reprocess(self, request: HttpRequest, entries: Entries) -> None:
        certain = entries.exclude(failure=FailureClass.UNKNOWN)
        chosen, doubtful = certain.count(), entries.filter(failure=FailureClass.UNKNOWN).count()
        count = desk.reprocess(certain, self.operator(request))
        left = _("Left as they were, being closed or at a removed processor: %(count)s.")
        self.report(request, _("Reprocessing: %(count)s."), count, left, chosen - count)
        if doubtful:
            advice = _("Left out, as they may have arrived: %(count)s. Open each to say “It arrived” or “Send again”.")
            messages.warning(request, advice % {"count": doubtful})

    @admin.action(description=gettext_lazy("Dismiss"), permissions=["operate"])
    def dismiss(self, request: HttpRequest, entries: Entries) -> HttpResponse | None:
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
        elif choice == "confirm":
            self.report(request, _("Confirmed: %(count)s."), desk.confirm(this, user))
        else:
            if choice == "reprocess":
                if not (form := CorrectionForm(entry, request.POST)).is_valid():
                    return False
                queue.correct(entry, form.changes(), user)
            self.report(request, _("Reprocessing: %(count)s."), desk.reprocess(this, user))
        return True

    def _choices(self, entry: QueueEntry) -> set[str]:
        if entry.data is None or entry.status not in (Status.OPEN, Status.DIVERTED):
            return set()
        choices = {"dismiss"} if entry.status == Status.OPEN else set()
        if entry.processor.removed_at:
            return choices
        return choices | ({"confirm", "resend"} if entry.failure == FailureClass.UNKNOWN else {"reprocess"})

    def details(self, request: HttpRequest, entry: QueueEntry) -> dict[str, Any]:
        errors = Packet.objects.filter(pk=entry.packet_id).values_list("errors", flat=True).first() or []
        return {
            "choices": self._choices(entry) if self.has_operate_permission(request) else set(),
            "version": version(entry),
            "form": CorrectionForm(entry, request.POST or None),
            "body": as_json(entry.body),
            "attempts": [
                (when(datetime.fromisoformat(each["at"]), entry.funnel.zone), each["error"]) for each in errors
            ],
            "history": history(entry.actions.all(), entry.funnel),
        }
