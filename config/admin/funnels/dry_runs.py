"""A dry run of a whole funnel, from its page."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from config.admin.base.common import allowed
from config.admin.base.editor import EditorAdmin, posted
from config.admin.steps import sample_form
from config.changes import change_rows
from config.roles import OPERATE, SEE_RECORDS
from funnels import tokens, trace
from funnels.graph import Graph
from funnels.models import Funnel
from processors.paths import Data
from scheduling import dry_run


class DryRunForm(sample_form.SampleForm):
    on = forms.ChoiceField(choices=[("records", "records"), ("sample", "sample")], initial="records")
    limit = forms.IntegerField(
        label=gettext_lazy("How many"), min_value=1, max_value=dry_run.MOST_RECORDS, initial=5, required=False
    )

    def __init__(self, data: Any, recent: Data, graph: Graph) -> None:
        super().__init__(data, recent)
        self.sources = {str(root.pk): root for root in graph.roots}
        choices = [(number, root.name) for number, root in self.sources.items()]
        self.fields["source"] = forms.ChoiceField(label=_("Source"), choices=choices, required=False)

    def clean(self) -> None:
        if self.cleaned_data.get("on") == "sample" and self.cleaned_data.get("sample") == {}:
            self.add_error("sample", _("Give the sample at least one field."))


def urls(editor: EditorAdmin) -> list[URLPattern]:
    def view(request: HttpRequest, object_id: str) -> HttpResponse:
        allowed(request, OPERATE)
        allowed(request, SEE_RECORDS)
        funnel = editor.find(request, object_id)
        form = DryRunForm(posted(request), sample_form.recent(request, funnel), Graph(funnel))
        context = {}
        if form.is_valid():
            given = form.cleaned_data
            samples = [given["sample"]] if given["on"] == "sample" else []
            result = dry_run.funnel(funnel, given["limit"] or 5, samples, form.sources.get(given["source"]))
            context = _report(funnel, result)
        return editor.page(request, "funnels/dry_run", _("Dry run"), funnel, form=form, **context)

    return [path("<int:object_id>/dry-run/", editor.admin_site.admin_view(view), name="funnels_funnel_dry_run")]


def _report(funnel: Funnel, result: dry_run.DryRun) -> dict[str, Any]:
    steps = []
    for processor in Graph(funnel).parents_first():
        visits = [visit for visit in result.visits if visit.processor == processor]
        counts = [
            len(visits),
            sum(visit.is_duplicate_arrival for visit in visits),
            sum(visit.is_filtered for visit in visits),
            sum(visit.outcome is None and not visit.lacks_reply for visit in visits),
            sum(visit.is_sent for visit in visits),
            sum(visit.tokens for visit in visits),
        ]
        steps.append((processor, counts))
    return {
        "result": result,
        "steps": steps,
        "price": tokens.price(funnel, result.tokens),
        "paths": [
            (each.key, [_stop(visit, first=visit is each.visits[0]) for visit in each.visits]) for each in result.paths
        ],
    }


def _stop(visit: dry_run.Visit, *, first: bool) -> dict[str, Any]:
    tables = [(_("Input"), sample_form.fields_of(visit.data))] if first else []
    if visit.sends is not None:
        tables.append((_("What would be sent"), sample_form.fields_of(visit.sends)))
    return {"visit": visit, "changes": change_rows(trace.difference(visit.data, visit.output)), "tables": tables}
