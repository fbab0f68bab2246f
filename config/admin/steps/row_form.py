"""A row of a built-in table, edited field by field."""

from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from config.admin.base.values import as_typed, field_for, like, put
from processors import paths
from processors.models import Row
from processors.paths import Data
from processors.widgets import Column, MappingWidget
from storage.text import digest, dumps, key_digest


class RowForm(forms.Form):
    """A new row is offered the fields of `pattern`. Fields are numbered, as their names may be any text."""

    def __init__(self, data: Any, row: Row, pattern: Data) -> None:
        super().__init__(data)
        self.row = row
        self.start: Data = row.data if row.pk else dict.fromkeys(pattern, "")
        self.leaves = paths.leaves(self.start)
        self.version = digest(dumps(self.start))
        self.fields["key"] = forms.CharField(label=_("Key"), initial=row.key, disabled=bool(row.pk), strip=not row.pk)
        self.fields["version"] = forms.CharField(initial=self.version, widget=forms.HiddenInput, required=False)
        for number, (path, value) in enumerate(self.leaves):
            self.fields[f"field_{number}"] = field_for(path, value)
        columns = [Column("name", _("Field")), Column("value", _("Value"))]
        self.fields["added"] = forms.Field(
            label=_("More fields"), required=False, widget=MappingWidget(columns, nested=False)
        )
        if row.pk and self.start:
            self.fields["removed"] = forms.TypedMultipleChoiceField(
                label=_("Remove fields"),
                required=False,
                coerce=int,
                choices=list(enumerate(self.start)),
                widget=forms.CheckboxSelectMultiple({"class": "parents"}),
            )

    def only_show(self) -> None:
        """For someone who may not change the row."""
        del self.fields["added"]
        self.fields.pop("removed", None)
        for field in self.fields.values():
            field.disabled = True

    def clean_key(self) -> str:
        key = str(self.cleaned_data["key"])
        if not self.row.pk and self.row.table.rows.filter(key_hash=key_digest(key)).exists():
            raise ValidationError(_("A row with this key exists already."))
        return key

    def clean_added(self) -> Data:
        added: Data = self.cleaned_data["added"] or {}
        if not isinstance(added, dict) or "" in added:
            raise ValidationError(_("A value has no name."))
        if taken := [name for name in added if name in self.start]:
            raise ValidationError(_("The row already has the field “%(name)s”."), params={"name": taken[0]})
        return added

    def clean(self) -> dict[str, Any]:
        if self.cleaned_data.get("version") != self.version:
            raise ValidationError(_("The table changed while you were editing. Open this page again."))
        return self.cleaned_data

    @property
    def row_data(self) -> Data:
        data = self.start
        for number, (path, old) in enumerate(self.leaves):
            if (text := as_typed(self.cleaned_data[f"field_{number}"])) != as_typed(old):
                data = put(data, path, like(old, text))
        removed = self.cleaned_data.get("removed", [])
        kept = {name: value for number, (name, value) in enumerate(data.items()) if number not in removed}
        return {name: value for name, value in kept.items() if self.row.pk or value} | self.cleaned_data["added"]
