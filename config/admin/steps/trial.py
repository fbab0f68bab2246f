"""Beside a processor's form: a record before the step and after it, with the settings as typed."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from django import forms
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import URLPattern, path, reverse
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST

from config.admin.base.common import allowed
from config.admin.base.editor import EditorAdmin, chosen_funnel
from config.admin.steps import trial_record
from config.admin.steps.kind_settings import KindSettings
from config.admin.steps.sample_form import SampleForm, fields_of, postable
from config.changes import as_text
from config.ids import as_id
from config.roles import SEE_RECORDS
from funnels import samples
from funnels.models import Processor
from processors import paths, registry
from scheduling import dry_run
from storage.text import dumps

_PLAIN = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_RESERVED = {"meta", "record", "true", "false", "nil", "null", "empty", "blank", "now", "today"}
_RESERVED |= {"and", "or", "not", "in", "if", "else", "contains", "with", "for", "as", "required"}


def _places(after: Iterable[str]) -> list[samples.Place]:
    """`after` holds the values of "Comes after"."""
    places = [value.partition(".") for value in after]
    return [(as_id(number), branch) for number, _dot, branch in places]


def expression(data: Any, names: tuple[str, ...]) -> str:
    """The template that gives the field at this path."""
    text = ""
    for name in names:
        if _PLAIN.fullmatch(name) and name not in _RESERVED:
            text += f".{name}" if text else name
        elif isinstance(data, list):
            text += f"[{name}]"
        else:
            quote = "'" if '"' in name else '"'
            text = f"{text or 'record'}[{quote}{name}{quote}]"
        data = paths.child(data, name)
    return "{{ " + text + " }}"


def code(data: Any, names: tuple[str, ...]) -> str:
    """The Python that gives the field at this path."""
    text = "record"
    for name in names:
        text += f"[{name}]" if isinstance(data, list) else f"[{dumps(name)}]"
        data = paths.child(data, name)
    return text


def panel(processor: Processor) -> dict[str, Any]:
    """The page only makes room. trial.js then asks for the record."""
    query = f"processor={processor.pk}" if processor.pk else f"funnel={processor.funnel_id}&kind={processor.kind}"
    return {"beside_form": "admin/steps/trial.html", "try_url": f"{reverse('admin:funnels_processor_try')}?{query}"}


def urls(editor: EditorAdmin) -> list[URLPattern]:
    def view(request: HttpRequest) -> HttpResponse:
        if "processor" in request.GET:
            allowed(request, "funnels.change_processor")
            processor = editor.find(request, request.GET["processor"])
        else:
            allowed(request, "funnels.add_processor")
            if not (funnel := chosen_funnel(request)):
                raise Http404
            processor = Processor(funnel=funnel, kind=request.GET.get("kind", ""))
        if processor.removed_at or processor.kind not in registry.kinds():
            raise Http404
        return render(request, "admin/steps/tried.html", _try(request, processor))

    return [path("try/", editor.admin_site.admin_view(require_POST(view)), name="funnels_processor_try")]


def _try(request: HttpRequest, processor: Processor) -> dict[str, Any]:
    """A post with no sample gets the latest record. One marked `typing` is automatic, so it calls no service."""
    context: dict[str, Any] = {}
    if "sample-name" in request.POST:
        record = trial_record.unpinned(request.POST.get("sample-pin", "")) or _latest(request, processor).item
        form = SampleForm(request.POST, postable(record))
        if not form.is_valid():
            return {"problems": _problems(form)}
        data = form.cleaned_data["sample"]
    else:
        record, note = _latest(request, processor)
        data = postable(record)
        pin = trial_record.pinned(replace(record, data=data)) if record else ""
        context = {"sample_form": SampleForm(None, data), "record": record, "note": note, "pin": pin}
        context["left_out"] = [name for name in record.data if name not in data] if record else []
    context["fields"] = [
        (".".join(names), as_text(value), expression(data, names), code(data, names))
        for names, value in paths.leaves(data)
    ]
    is_typing = "typing" in request.POST
    settings = KindSettings(processor, processor.open_config, request.POST)
    if not settings.is_valid():
        return {**context, "problems": _problems(settings.form), "is_unfinished": is_typing}
    processor.configure(settings.config)
    if trial_record.calls_when_tried(processor):
        context["calls"] = True
        if is_typing:
            return context
    if is_typing and not data:
        return context
    if processor.is_source and record:
        visit = trial_record.at_its_source(processor, record, data)
    else:
        visit = dry_run.step(processor, data, like=record)
    return {**context, "visit": visit, "tables": _results(visit)}


def _latest(request: HttpRequest, processor: Processor) -> trial_record.Found:
    if not request.user.has_perm(SEE_RECORDS):
        return trial_record.Found(None)
    return trial_record.coming_to(processor, _places(request.POST.getlist("after")))


def _problems(form: forms.Form) -> list[Any]:
    return [*form.non_field_errors(), *(f"{field.label}: {error}" for field in form for error in field.errors)]


def _results(visit: dry_run.Visit) -> list[tuple[str, Any]]:
    if visit.sends is not None:
        return [(_("What would be sent"), fields_of(visit.sends))]
    if visit.outcome and visit.outcome.parts:
        parts = enumerate(visit.outcome.parts[: dry_run.MOST_PARTS], 1)
        return [(_("Part %(number)s") % {"number": n}, fields_of(part, visit.data)) for n, part in parts]
    if not visit.outcome or visit.outcome.filtered:
        return []
    # What the step changed comes first, so that it is in sight however long the record is.
    return [("", sorted(fields_of(visit.output, visit.data), key=lambda field: not field[2]))]
