"""A sample record as rows that a person can edit, for a step's try and for a dry run."""

from typing import Any

from django import forms
from django.http import HttpRequest
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from config.changes import as_text
from config.roles import SEE_RECORDS
from funnels import samples
from funnels.models import Funnel
from processors import paths
from processors.contract import Item
from processors.paths import Data
from processors.widgets import Column, MappingWidget

# A longer sample would post more fields than Django takes.
MOST_ROWS = 200


class SampleForm(forms.Form):
    """A record as rows. A cell that is left as it was keeps its type."""

    sample = forms.Field(
        required=False,
        widget=MappingWidget(
            [Column("name", gettext_lazy("Field")), Column("value", gettext_lazy("Value"))], nested=True
        ),
    )

    def __init__(self, data: Any, recent: Data) -> None:
        super().__init__(data, initial={"sample": recent})
        self.fields["sample"].widget.stored = recent

    def clean_sample(self) -> Data:
        if not isinstance(sample := self.cleaned_data["sample"] or {}, dict):
            raise forms.ValidationError(_("Give the sample as rows."))
        if not all(all(names) for names, _value in paths.leaves(sample)):
            raise forms.ValidationError(_("A value has no name."))
        return sample


def recent(request: HttpRequest, funnel: Funnel) -> Data:
    """Records are only for those who may see them."""
    return postable(samples.recent(funnel)) if request.user.has_perm(SEE_RECORDS) else {}


def postable(record: Item | None) -> Data:
    """As many of its fields as a form can post."""
    data = record.data if record else {}
    kept, rows = {}, 0
    for name, value in data.items():
        if rows + (size := len(paths.leaves({name: value}))) <= MOST_ROWS:
            kept[name], rows = value, rows + size
    return kept


def fields_of(data: Any, before: Any = None) -> list[tuple[str, str, bool]]:
    """Each plain value's name and text, and whether it differs from `before`."""
    old = dict(paths.leaves(data if before is None else before))
    return [
        (".".join(names), as_text(leaf), old.get(names, paths.MISSING) != leaf) for names, leaf in paths.leaves(data)
    ]
