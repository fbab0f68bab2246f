"""Correcting a queue entry's data field by field."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

from django import forms
from django.http import QueryDict
from django.utils.translation import gettext as _

from config.admin.base.values import as_typed, field_for, like, put
from config.changes import as_text
from processors import paths
from reliability.models import QueueEntry

# Django refuses a form of over 1,000 fields. The rest are reached by adding a field with that path.
MOST_FIELDS = 500
NEW_FIELDS = 2


class CorrectionForm(forms.Form):
    def __init__(self, entry: QueueEntry, data: QueryDict | None = None) -> None:
        super().__init__(data)
        self.entry = entry
        leaves = paths.leaves(entry.current or {})
        self.leaves = {f"field-{index}": leaf for index, leaf in enumerate(leaves[:MOST_FIELDS])}
        self.unshown = len(leaves) - len(self.leaves)
        for name, (path, value) in self.leaves.items():
            self.fields[name] = field_for(path, value)
        for index in range(NEW_FIELDS):
            for name, hint in (("name", _("Field to add")), ("value", _("Its value"))):
                widget = forms.TextInput({"placeholder": hint, "aria-label": hint})
                self.fields[f"new-{name}-{index}"] = forms.CharField(required=False, widget=widget)

    def rows(self) -> Iterator[dict[str, Any]]:
        original = dict(paths.leaves(self.entry.original or {}))
        for name, (path, _value) in self.leaves.items():
            yield {"field": self[name], "arrived": path in original, "original": as_text(original.get(path))}

    def new_rows(self) -> list[tuple[forms.BoundField, forms.BoundField]]:
        return [(self[f"new-name-{index}"], self[f"new-value-{index}"]) for index in range(NEW_FIELDS)]

    def clean(self) -> None:
        for name, value in self.new_rows():
            if self.cleaned_data.get(value.name) and self.cleaned_data.get(name.name) == "":
                self.add_error(name.name, _("Name the field."))

    def changes(self) -> dict[str, Any]:
        """By dotted path, only what the person changed, so that the rest keeps its type."""
        edited = {
            path: like(old, text)
            for name, (path, old) in self.leaves.items()
            if name in self.data and (text := as_typed(self.cleaned_data[name])) != as_typed(old)
        }
        before = self.entry.current
        changes = {".".join(path): value for path, value in edited.items()}
        after = reduce(lambda data, change: put(data, *change), edited.items(), before)
        after_by_dotted_paths = reduce(lambda data, change: paths.replaced(data, *change), changes.items(), before)
        if after_by_dotted_paths != after:
            # A name with a dot in it makes a dotted path ambiguous, so its whole top field is replaced.
            changes = {path[0]: paths.child(after, path[0]) for path in edited}
        for name, value in self.new_rows():
            if self.cleaned_data[name.name]:
                changes[self.cleaned_data[name.name]] = self.cleaned_data[value.name]
        return changes
