"""The small pages behind the canvas: confirm a run, pause, link and unlink, send a test record."""

from functools import partial
from typing import Any

from django import forms
from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django.views.decorators.http import require_GET, require_POST

from config.admin.base import asking
from config.admin.base.common import allowed
from config.admin.base.editor import EditorAdmin, page_of, posted, section
from config.admin.funnels import funnel_activity, funnel_controls
from config.admin.funnels.funnel_sample import sample
from config.admin.steps.processor_forms import LinkForm, parents_of
from config.roles import OPERATE
from funnels.graph import Graph
from funnels.models import Funnel, Processor
from processors.contract import Arrival
from processors.failures import Broken
from processors.fields import MappingField
from processors.forms import SettingsError
from scheduling import consequences
from scheduling.actions import editing
from scheduling.consequences.actions import Start
from scheduling.engine import events

EDIT_STEPS = "funnels.change_processor"


class PauseForm(forms.Form):
    until = forms.DateTimeField(
        label=gettext_lazy("Resume by itself at"),
        required=False,
        widget=forms.DateTimeInput({"type": "datetime-local"}),
        help_text=gettext_lazy("If empty, it stays paused until a person resumes it."),
    )

    def clean_until(self) -> Any:
        if (until := self.cleaned_data["until"]) and until <= timezone.now():
            raise forms.ValidationError(_("This time has passed."))
        return until


class TestRecordForm(forms.Form):
    record = forms.Field(label=gettext_lazy("Record"), widget=MappingField(nested=True).widget)

    def clean_record(self) -> Any:
        if not isinstance(record := self.cleaned_data["record"], dict) or "" in record:
            raise forms.ValidationError(_("A value has no name."))
        return record


def urls(pages: EditorAdmin) -> list[URLPattern]:
    def route(name: str, view: Any, only: Any = lambda view: view) -> URLPattern:
        guarded = pages.admin_site.admin_view(only(partial(view, pages)))
        return path(f"<int:object_id>/{name}/", guarded, name=f"funnels_funnel_{name}")

    return [
        route("activity", activity, require_GET),
        route("run", run),
        route("pause", pause),
        route("link", link),
        route("unlink", unlink, require_POST),
        route("test_record", test_record),
    ]


def activity(pages: EditorAdmin, request: HttpRequest, object_id: str) -> HttpResponse:
    funnel = pages.find(request, object_id)
    return JsonResponse({**funnel_activity.activity(funnel), "queued": funnel.open_entries or 0})


def run(pages: EditorAdmin, request: HttpRequest, object_id: str) -> HttpResponse:
    user, funnel = allowed(request, OPERATE), pages.find(request, object_id)
    first = _chosen(request, funnel) if "processor" in request.GET else None
    if request.method == "POST":
        funnel_controls.run(request, user, funnel, first, onward=True)
        return redirect(page_of(funnel))
    graph = Graph(funnel)
    found = consequences.foresee(Start(graph, [graph.processors[first.pk]] if first else graph.roots, whole=True))
    return asking.page(
        request,
        found,
        title=_("Run from “%(name)s”?") % {"name": first} if first else _("Run the whole funnel?"),
        intro=_("If you run it:") if found else _("It passes no Manual steps."),
        submit=_("Run"),
        crumbs=[(page_of(funnel), funnel)],
        back=page_of(funnel),
    )


def pause(pages: EditorAdmin, request: HttpRequest, object_id: str) -> HttpResponse:
    user, funnel = allowed(request, OPERATE), pages.find(request, object_id)
    with timezone.override(funnel.zone):
        form = PauseForm(posted(request))
        if form.is_valid():
            funnel_controls.pause(request, user, funnel, None, form.cleaned_data["until"])
            return redirect(page_of(funnel))
        intro = _("Nothing runs, and webhooks are still stored. The time is in %(zone)s.") % {"zone": funnel.time_zone}
        return pages.form_page(request, _("Pause"), [section(form, None)], funnel, intro=intro, submit=_("Pause"))


def link(pages: EditorAdmin, request: HttpRequest, object_id: str) -> HttpResponse:
    allowed(request, EDIT_STEPS)
    funnel = pages.find(request, object_id)
    parent = _chosen(request, funnel)
    try:
        form = LinkForm(posted(request), parent, Graph(funnel))
        if form.is_valid():
            with editing.editing(funnel):
                child = _present(funnel, form.cleaned_data["child"].pk)
                added = (_present(funnel, parent.pk), form.cleaned_data["branch"])
                editing.set_parents(child, [*parents_of(child), added])
            return pages.saved(request, child, page_of(funnel), new=False)
    except (SettingsError, Broken) as error:
        return _refuse(request, funnel, error)
    title = _("Link “%(name)s” to another step") % {"name": parent}
    return pages.form_page(request, title, [section(form, None)], funnel, submit=_("Link"))


def unlink(pages: EditorAdmin, request: HttpRequest, object_id: str) -> HttpResponse:
    allowed(request, EDIT_STEPS)
    funnel, dropped = pages.find(request, object_id), request.POST.get("after")
    try:
        with editing.editing(funnel):
            child = _chosen(request, funnel)
            editing.set_parents(child, [each for each in parents_of(child) if f"{each[0].pk}.{each[1]}" != dropped])
    except (SettingsError, Broken) as error:
        return _refuse(request, funnel, error)
    return pages.saved(request, child, page_of(funnel), new=False)


def test_record(pages: EditorAdmin, request: HttpRequest, object_id: str) -> HttpResponse:
    allowed(request, OPERATE)
    funnel = pages.find(request, object_id)
    if not (source := _chosen(request, funnel)).takes_posts:
        raise Http404
    if funnel.archived:
        return _refuse(request, funnel, _("“%(name)s” is archived, and takes no webhooks.") % {"name": funnel})
    form = TestRecordForm(posted(request), initial={"record": sample(source, Graph(funnel))})
    if form.is_valid():
        try:
            admitted = events.arrive(source, [Arrival(form.cleaned_data["record"], "")])
        except Broken as error:
            return _refuse(request, funnel, error)
        if admitted.duplicates:
            form.add_error("record", _("This record has arrived before, so it is a duplicate. Change a value."))
        else:
            messages.success(request, _("The test record has arrived at “%(name)s”.") % {"name": source})
            return redirect(page_of(funnel))
    intro = _("It is a real record: it goes through every step, and reaches the receivers.")
    return pages.form_page(
        request, _("Send a test record"), [section(form, None)], funnel, intro=intro, submit=_("Send")
    )


def _chosen(request: HttpRequest, funnel: Funnel) -> Processor:
    return _present(funnel, request.GET.get("processor"))


def _present(funnel: Funnel, number: object) -> Processor:
    for each in funnel.processors.present():
        if str(each.pk) == str(number):
            return each
    raise Http404


def _refuse(request: HttpRequest, funnel: Funnel, problem: object) -> HttpResponse:
    messages.error(request, str(problem))
    return redirect(page_of(funnel))
