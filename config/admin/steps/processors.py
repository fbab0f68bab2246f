"""Adding, editing and removing a processor of any kind. The way in is the funnel's page."""

from itertools import count
from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern
from django.utils import timezone
from django.utils.translation import gettext as _

from config.admin.base.common import allowed
from config.admin.base.edit_guard import EditGuard
from config.admin.base.editor import EditorAdmin, chosen_funnel, page_of, posted, section
from config.admin.steps import kind_layout, trial
from config.admin.steps.kind_settings import KindSettings
from config.admin.steps.processor_forms import ParentsForm, RemovalForm, branch_label, parents_without, place_query
from config.funnel_file.forms import ProcessorForm
from funnels.graph import Graph
from funnels.models import Processor
from processors import registry
from processors.contract import Upsert
from processors.failures import Broken
from processors.forms import SettingsError
from scheduling.actions import editing

TIMING = ["delay", "run_at", "window_from", "window_to", "window_days", "window_skip_holidays", "window_time_zone"]
LIMITS = ["run_size", "parallel_runs", "parallel_calls", "hourly_limit", "tokens_per_record"]


@admin.register(Processor)
class ProcessorAdmin(EditorAdmin):
    actions = None

    def get_model_perms(self, request: HttpRequest) -> dict[str, bool]:
        """Keeps it out of the index."""
        return {}

    def get_urls(self) -> list[URLPattern]:
        return [*trial.urls(self), *super().get_urls()]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return redirect("admin:funnels_funnel_changelist")

    def add_view(self, request: HttpRequest, form_url: str = "", extra_context: Any = None) -> HttpResponse:
        allowed(request, "funnels.add_processor")
        if not (funnel := chosen_funnel(request)):
            return self.changelist_view(request)
        kinds, query = registry.kinds(), f"funnel={funnel.pk}&{place_query(request.GET)}"
        if (kind := request.GET.get("kind", "")) in kinds:
            return self.guarded(self.edit, request, Processor(funnel=funnel, kind=kind))
        groups = kind_layout.groups(funnel, query, steps_only="after" in request.GET)
        return self.page(request, "base/choose", _("Add a processor"), funnel, groups=groups)

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        return self.guarded(self.edit, request, self.find(request, object_id))

    def delete_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> HttpResponse:
        allowed(request, "funnels.delete_processor")
        return self.guarded(self.remove, request, self.find(request, object_id))

    def guarded(self, view: Any, request: HttpRequest, processor: Processor) -> HttpResponse:
        """`view` in the funnel's zone, unless the processor is removed or a kind is not installed."""
        problem = _("“%(name)s” has been removed.") % {"name": processor}
        if not processor.removed_at:
            try:
                with timezone.override(processor.funnel.zone):
                    return view(request, processor)
            except Broken as error:
                problem = error.message
        self.message_user(request, problem, "error")
        return redirect(page_of(processor.funnel))

    def edit(self, request: HttpRequest, processor: Processor) -> HttpResponse:
        may_save, new = self.may_save(request, processor), not processor.pk
        funnel = processor.funnel
        kind = processor.kind_class
        data = posted(request)
        title = processor.name or _("Add a processor: %(kind)s") % {"kind": kind.title}
        guard = EditGuard(request, processor)
        form = ProcessorForm(data, instance=processor, initial={"name": _free_name(processor)} if new else None)
        for name in _needless_fields(processor):
            del form.fields[name]
        settings = KindSettings(processor, processor.open_config, data)
        place = ParentsForm(data, processor, Graph(funnel), request.GET)
        if all([form.is_valid(), settings.is_valid(), place.is_valid()]):
            warnings: list[str] = []
            try:
                with editing.editing(funnel):
                    if guard.save(lambda: warnings.extend(editing.save_processor(processor, settings.config))):
                        place.save()
                if not guard.refused:
                    for warning in warnings:
                        self.message_user(request, warning, "warning")
                    return self.saved(request, processor, page_of(funnel), new=new)
            except SettingsError as error:
                _add_refusal(error, processor, form, settings)
        timing = _("Timing (%(zone)s)") % {"zone": funnel.time_zone}
        sections = [
            section(form, None, ["name", "mode", "read_back"]),
            *kind_layout.sections(request, settings.form, kind.title),
            section(place, _("Place in the funnel")),
            section(form, timing, TIMING, folded=_is_default(processor, TIMING)),
            section(form, _("Limits and cost"), LIMITS, folded=_is_default(processor, LIMITS)),
        ]
        return self.form_page(
            request, title, sections, funnel, **trial.panel(processor), intro=kind.help, may_save=may_save, guard=guard
        )

    def remove(self, request: HttpRequest, processor: Processor) -> HttpResponse:
        funnel = processor.funnel
        graph = Graph(funnel)
        form = RemovalForm(posted(request), processor, graph)
        if form.is_valid():
            try:
                with editing.editing(funnel):
                    plan = parents_without(processor, Graph(funnel))
                    editing.remove_processor(processor, **form.cleaned_data)
                    for child, parents in plan.items():
                        editing.set_parents(child, parents)
                self.log_change(request, processor, _("Removed."))
                self.message_user(request, _("“%(name)s” is removed.") % {"name": processor}, "success")
                return redirect(page_of(funnel))
            except SettingsError as error:
                asks = isinstance(error, editing.NeedsConfirmation) and "force" in form.fields
                form.add_error("force" if asks else None, error.message if asks else str(error))
        notes = [_new_place(child, parents) for child, parents in parents_without(processor, graph).items()]
        return self.form_page(
            request,
            _("Remove “%(name)s”?") % {"name": processor},
            [section(form, None)],
            funnel,
            intro=_("Its runs and the traces of its records stay readable."),
            notes=notes,
            submit=_("Remove"),
        )


def _new_place(child: Processor, parents: editing.Parents) -> str:
    if not parents:
        return _("“%(child)s” would be left with no source. Give it another parent first.") % {"child": child}
    labels = ", ".join(branch_label(parent, branch) for parent, branch in parents)
    return _("“%(child)s” will come after: %(parents)s.") % {"child": child, "parents": labels}


def _free_name(processor: Processor) -> str:
    title = str(processor.kind_class.title)
    taken = set(processor.funnel.processors.present().values_list("name", flat=True))
    names = (f"{title} {number}" if number > 1 else title for number in count(1))
    return next(name for name in names if name not in taken)


def _is_default(processor: Processor, names: list[str]) -> bool:
    blank = Processor()
    return all(getattr(processor, name) == getattr(blank, name) for name in names)


def _needless_fields(processor: Processor) -> list[str]:
    names = [] if processor.is_a(Upsert) else ["read_back"]
    if not getattr(processor.kind_class, "calls_out", False) or processor.traits.calls_in_turn:
        names.append("parallel_calls")
    if processor.is_source:
        names += ["parallel_runs", "hourly_limit"]
        # A funnel file may have given it a timing, which must stay in sight.
        if not (processor.delay or processor.run_at or processor.window):
            names += TIMING
    return names


def _add_refusal(error: SettingsError, processor: Processor, form: ProcessorForm, settings: KindSettings) -> None:
    """Put a service's refusal beside the field that it is about."""
    namesakes = processor.funnel.processors.present().filter(name=processor.name).exclude(pk=processor.pk)
    if error.place and error.place[-1] in settings.form.fields and error.place != (processor.name,):
        settings.form.add_error(error.place[-1], error.message)
    elif namesakes.exists():
        form.add_error("name", error.message)
    else:
        form.add_error(None, str(error))
