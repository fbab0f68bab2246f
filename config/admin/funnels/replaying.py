"""Choosing records to replay, and seeing what would change before anything does."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from config import replay_wording
from config.admin.base.common import allowed
from config.admin.base.editor import EditorAdmin, page_of, posted
from config.changes import change_rows
from config.ids import as_id
from config.roles import OPERATE, SEE_RECORDS
from funnels import replaying, tokens
from funnels.graph import Graph
from funnels.models import Funnel, Processor
from processors.fields import ListField
from processors.forms import SettingsError
from reliability.models import QueueEntry
from scheduling.actions import replays
from scheduling.actions.funnels import Refused
from scheduling.replay import choosing, preview
from scheduling.replay.figures import Example, Preview

MOST_FIELDS = 12
# By the part of a request that `Request.check` names.
_FIELDS = {"from": "step", "key": "keys"}


class ReplayForm(forms.Form):
    step = forms.ChoiceField(label=gettext_lazy("From the step"))
    since = forms.CharField(label=gettext_lazy("Arrived from"), required=False)
    until = forms.CharField(label=gettext_lazy("Arrived until"), required=False)
    search = forms.CharField(label=gettext_lazy("Only those that hold the text"), required=False, max_length=200)
    keys = ListField(label=gettext_lazy("Only these keys, one on each line"), required=False)
    resend = forms.MultipleChoiceField(required=False, widget=forms.CheckboxSelectMultiple)
    reason = forms.CharField(label=gettext_lazy("Reason"), required=False, max_length=500)

    def __init__(self, data: Any, graph: Graph, initial: dict[str, Any]) -> None:
        super().__init__(data, initial=initial)
        self.steps = {str(each.pk): each for each in graph.parents_first()}
        choices: Any = [(number, each.name) for number, each in self.steps.items()]
        self.fields["step"].choices = choices  # type: ignore[attr-defined]
        blind = [(number, name) for number, name in choices if replaying.can_resend(self.steps[number])]
        self.fields["resend"].choices = blind  # type: ignore[attr-defined]
        self.fields["keys"].widget.attrs["rows"] = 1
        for name in ("since", "until"):
            self.fields[name].widget = forms.TextInput({"type": "datetime-local"})

    def clean(self) -> None:
        given = self.cleaned_data
        if self.errors:
            return None
        step, period = self.steps[given["step"]], []
        for name in ("since", "until"):
            try:
                period.append(choosing.moment(given[name], step, is_end=name == "until"))
            except (ValueError, OverflowError):
                return self.add_error(name, _("Write a day or a time, as in 2027-03-01 09:00."))
        resend = [self.steps[number] for number in given["resend"]]
        self.request = choosing.Request(step, period[0], period[1], given["keys"], given["search"], resend)
        try:
            self.request.check()
        except SettingsError as error:
            self.add_error(_FIELDS.get(error.place[0], error.place[0]), error.message)


def urls(editor: EditorAdmin) -> list[URLPattern]:
    def view(request: HttpRequest, object_id: str) -> HttpResponse:
        user, funnel = allowed(request, OPERATE, SEE_RECORDS), editor.find(request, object_id)
        form, context = ReplayForm(posted(request), Graph(funnel), request.GET.dict()), {}
        if form.is_valid():
            if "start" in request.POST and _is_confirmed(request, form):
                form.request.last_id = as_id(request.POST.get("last_id", ""))
                try:
                    return redirect(page_of(replays.start(form.request, user, form.cleaned_data["reason"])[0]))
                except Refused as refusal:
                    messages.error(request, str(refusal))
            context = _report(funnel, form.request, preview.of(form.request, form.cleaned_data["reason"]))
        context |= {"zone": funnel.time_zone, "earlier": funnel.replays.select_related("processor").order_by("-id")[:5]}
        return editor.page(request, "funnels/replay", _("Replay"), funnel, form=form, **context)

    return [path("<int:object_id>/replay/", editor.admin_site.admin_view(view), name="funnels_funnel_replay")]


def _is_confirmed(request: HttpRequest, form: ReplayForm) -> bool:
    """Only what the person has seen in a preview is started."""
    if request.POST.get("seen") != form.request.digest():
        messages.warning(request, _("The choice or the funnel has changed since the preview. Here is a new one."))
        return False
    if not form.cleaned_data["reason"]:
        form.errors["reason"] = form.error_class([_("Say why. Each record's trace will show it.")])
    return not form.errors


def _report(funnel: Funnel, request: choosing.Request, foreseen: Preview) -> dict[str, Any]:
    receivers = [
        {
            "step": each.step,
            "figures": replay_wording.figures(each),
            "fields": each.fields.most_common(MOST_FIELDS),
            "examples": [
                (example, change_rows(example.changes), _edit(each.step, example)) for example in each.examples
            ],
            "more": each.changed + each.new + each.resent - len(each.examples),
        }
        for each in foreseen.steps
        if each.is_receiver
    ]
    return {
        "preview": foreseen,
        "receivers": receivers,
        "warnings": list(replay_wording.warnings(foreseen, funnel)),
        "left_out": replay_wording.left_out(foreseen),
        "price": tokens.price(funnel, foreseen.tokens),
        "seen": request.digest(),
        "last_id": request.last_id,
    }


def _edit(step: Processor, example: Example) -> str:
    """What read-back last found at the receiver. The replay overwrites that too, whichever fields it changes."""
    if not example.was_edited:
        return ""
    found = QueueEntry.objects.filter(processor=step, record_id=example.record_id, differences__isnull=False)
    entry = found.filter(packet__part=example.part).order_by("pk").last()
    return entry.error if entry else ""
