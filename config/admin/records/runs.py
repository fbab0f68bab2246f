"""The run log."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from config.admin.base.common import Tone, allowed, badge, when
from config.admin.base.operations import FunnelFilter, OperationsAdmin, ProcessorFilter, short
from funnels import tokens
from funnels.models import Processor, Run, Status
from processors import stored_errors
from scheduling.actions import funnels as funnel_actions

PASS_SHOWN = 200
TONES: dict[str, Tone] = {
    Status.QUEUED: "busy",
    Status.RUNNING: "busy",
    Status.SUCCEEDED: "good",
    Status.FAILED: "bad",
    Status.INTERRUPTED: "warn",
}


def run_badge(run: Run) -> str:
    if run.status == Status.SUCCEEDED and run.has_problems:
        return badge(_("Ended with problems"), "warn")
    return badge(run.get_status_display(), TONES.get(run.status, "idle"))


class ProblemFilter(admin.SimpleListFilter):
    title = gettext_lazy("problems")
    parameter_name = "problems"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("yes", _("With problems"))]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Run]) -> QuerySet[Run]:
        problems = Q(failed__gt=0) | ~Q(error="") | Q(status__in=[Status.FAILED, Status.INTERRUPTED])
        return queryset.filter(problems) if self.value() else queryset


class NoteForm(forms.Form):
    note = forms.CharField(label=gettext_lazy("Note"), required=False, widget=forms.Textarea({"rows": 3}))


@admin.register(Run)
class RunAdmin(OperationsAdmin):
    heading = gettext_lazy("Run log")
    when_empty = gettext_lazy("No runs here. They appear when a funnel is started by hand, a schedule or an event.")
    list_display = ["time", "funnel_link", "step", "outcome", "result", "tokens"]
    list_filter = [("funnel", FunnelFilter), ProblemFilter, "status", ("processor", ProcessorFilter), "trigger"]
    actions = ["cancel"]
    prefetched = ("funnel", "processor")
    facts = ("outcome", "funnel_link", "step", "cause", "user", "due", "time", "began", "ended", "counts", "worker")
    page_template = "admin/records/run.html"

    @admin.display(description=gettext_lazy("time"), ordering="id")
    def time(self, run: Run) -> str:
        return when(run.queued_at, run.funnel.zone)

    @admin.display(description=gettext_lazy("slot"))
    def due(self, run: Run) -> str:
        return when(run.slot, run.funnel.zone)

    @admin.display(description=gettext_lazy("started"))
    def began(self, run: Run) -> str:
        return when(run.started_at, run.funnel.zone)

    @admin.display(description=gettext_lazy("finished"))
    def ended(self, run: Run) -> str:
        return when(run.finished_at, run.funnel.zone)

    @admin.display(description=gettext_lazy("status"))
    def outcome(self, run: Run) -> str:
        return run_badge(run)

    @admin.display(description=gettext_lazy("trigger"))
    def cause(self, run: Run) -> str:
        return run.get_trigger_display()

    @admin.display(description=gettext_lazy("counts"))
    def counts(self, run: Run) -> str:
        return run.summary

    @admin.display(description=gettext_lazy("counts and error"))
    def result(self, run: Run) -> str:
        return format_html("{}{}", run.summary, short(stored_errors.translated(run.error or run.warning)))

    @admin.action(description=gettext_lazy("Cancel these processors and all below them"), permissions=["operate"])
    def cancel(self, request: HttpRequest, runs: QuerySet[Run]) -> None:
        user = self.operator(request)
        processors = list(Processor.objects.present().filter(pk__in=runs.values("processor_id")))
        stopped = sum(funnel_actions.cancel(each.funnel, user, each) for each in processors)
        if not processors:
            messages.warning(request, _("Nothing to cancel: the processor has been removed."))
            return
        done = _("Cancelled: %(names)s. Records that now wait for a person to run or dismiss them: %(count)s.")
        messages.success(request, done % {"names": ", ".join(map(str, processors)), "count": stopped})

    def act(self, request: HttpRequest, run: Run) -> bool:
        this = Run.objects.filter(pk=run.pk)
        if "cancel" in request.POST:
            self.cancel(request, this)
            return True
        allowed(request, "funnels.change_run")
        if not (form := NoteForm(request.POST)).is_valid():
            return False
        # Only the note is written: a worker may be updating the rest.
        this.update(note=form.cleaned_data["note"])
        messages.success(request, _("The note is saved."))
        return True

    def details(self, request: HttpRequest, run: Run) -> dict[str, Any]:
        together = Run.objects.filter(pass_id=run.pass_id).select_related("processor").order_by("id")
        spent = tokens.of_pass(run)
        return {
            "pending": run.status in (Status.QUEUED, Status.RUNNING),
            "runs": [(each, when(each.queued_at, run.funnel.zone), run_badge(each)) for each in together[:PASS_SHOWN]],
            "pass_size": together.count(),
            "pass_tokens": spent,
            "pass_price": tokens.price(run.funnel, spent),
            "form": NoteForm(request.POST or None, initial={"note": run.note}),
        }
