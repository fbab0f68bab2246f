"""Form fields for settings. Each takes its value from a browser or straight from a funnel file."""

import difflib
from collections.abc import Sequence
from typing import Any

from django import forms
from django.apps import apps
from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from processors import paths, templates
from processors.widgets import Column, ConnectionWidget, LinesWidget, MappingWidget, RowsWidget


def validate_template(source: str) -> None:
    if problem := templates.syntax_error(source):
        raise ValidationError(_("The template is wrong: %(problem)s."), params={"problem": problem})


def _check_choice(value: str, column: Column) -> None:
    known = [choice for choice, _label in column.choices]
    if known and value not in known:
        raise ValidationError(
            _("“%(value)s” is not one of: %(known)s."), params={"value": value, "known": ", ".join(known)}
        )


class TemplateField(forms.CharField):
    default_validators = [validate_template]


class PathField(TemplateField):
    """What a step adds to its connection's address. A key in it is kept secret: see `processors.inline_secrets`."""

    may_hold_keys = "address"


class SecretField(forms.CharField):
    """Stored encrypted, never shown or exported. Left empty, it keeps its stored value."""

    # It is sealed whole, even if it is an address.
    may_hold_keys = ""
    widget = forms.PasswordInput(attrs={"autocomplete": "new-password"})


class ListField(forms.Field):
    takes_structure = True
    widget = LinesWidget

    def to_python(self, value: Any) -> list[str]:
        lines = value.splitlines() if isinstance(value, str) else value or []
        if not isinstance(lines, list) or not all(isinstance(line, str) for line in lines):
            raise ValidationError(_("Expected a list of plain values."))
        return [line.strip() for line in lines if line.strip()]


class MappingField(forms.Field):
    """Names with a template each, or with one of `choices`. `nested` allows objects and lists as values."""

    takes_structure = True

    def __init__(self, *, choices: Sequence[tuple[str, Any]] = (), nested: bool = False, **options: Any) -> None:
        self.nested = nested
        self.column = Column("value", gettext_lazy("Value"), choices)
        name = Column("name", gettext_lazy("Field"), names_field=True)
        super().__init__(widget=MappingWidget([name, self.column], nested=nested), **options)

    def to_python(self, value: Any) -> dict[str, Any]:
        value = value or {}
        if not isinstance(value, dict):
            raise ValidationError(_("Expected names with their values, as {name: value}."))
        for path, leaf in paths.leaves(value):
            if not all(path):
                raise ValidationError(_("A value has no name."))
            if not self.nested and (len(path) > 1 or not isinstance(leaf, str)):
                raise ValidationError(_("“%(name)s” needs one value."), params={"name": path[0]})
            if isinstance(leaf, str):
                _check_choice(leaf, self.column)
                validate_template(leaf)
        return value


class RowsField(forms.Field):
    """A list of rows with the same columns. A cell is text, or a list of texts."""

    takes_structure = True

    def __init__(self, columns: Sequence[Column], **options: Any) -> None:
        self.columns = {column.name: column for column in columns}
        super().__init__(widget=RowsWidget(columns), **options)

    def to_python(self, value: Any) -> list[dict[str, Any]]:
        value = value or []
        if not isinstance(value, list) or not all(isinstance(row, dict) for row in value):
            raise ValidationError(
                _("Expected a list of rows, each with: %(names)s."), params={"names": ", ".join(self.columns)}
            )
        for row in value:
            self._check(row)
        return [{name: cell for name, cell in row.items() if cell != ""} for row in value]

    def _check(self, row: dict[str, Any]) -> None:
        for name, cell in row.items():
            if name not in self.columns:
                nearest = difflib.get_close_matches(name, self.columns, n=1, cutoff=0)[0]
                raise ValidationError(
                    _("Unknown key “%(name)s”. Did you mean “%(nearest)s”?"), params={"name": name, "nearest": nearest}
                )
            texts = cell if isinstance(cell, list) and not self.columns[name].required else [cell]
            if not all(isinstance(text, str) for text in texts):
                raise ValidationError(_("“%(name)s” needs one value."), params={"name": name})
            for text in texts:
                validate_template(text)
        for name, column in self.columns.items():
            if column.required and not row.get(name):
                raise ValidationError(_("A row has no “%(name)s”."), params={"name": name})
            if name in row:
                _check_choice(row[name], column)


class ConnectionField(forms.ChoiceField):
    """The name of a connection of one of `kinds`. A kind's form calls this field `connection`."""

    widget = ConnectionWidget

    def __init__(self, *kinds: str, **options: Any) -> None:
        self.kinds = kinds
        options.setdefault("label", gettext_lazy("Connection"))
        super().__init__(choices=self._choices, **options)

    def _choices(self) -> list[tuple[str, str]]:
        # By name, since the models import the forms that are made of these fields.
        connections = apps.get_model("processors", "Connection").objects
        names = connections.filter(kind__in=self.kinds).values_list("name", flat=True)
        return [("", "---------"), *((name, name) for name in names)]

    def validate(self, value: str) -> None:
        if value and not self.valid_value(value):
            raise ValidationError(
                _("There is no %(kinds)s connection called “%(name)s”."),
                params={"kinds": " / ".join(self.kinds), "name": value},
            )
        forms.Field.validate(self, value)


def decimal_field() -> forms.ChoiceField:
    return forms.ChoiceField(
        label=gettext_lazy("Decimal mark"),
        required=False,
        choices=[
            ("", gettext_lazy("Work it out")),
            ("point", gettext_lazy("Point: 1,250.50")),
            ("comma", gettext_lazy("Comma: 1.250,50")),
        ],
        help_text=gettext_lazy("Needed only where 1,250 could be either 1250 or 1.25."),
    )


def date_order_field() -> forms.ChoiceField:
    return forms.ChoiceField(
        label=gettext_lazy("Date order"),
        required=False,
        choices=[
            ("", gettext_lazy("Work it out")),
            ("dmy", gettext_lazy("Day first")),
            ("mdy", gettext_lazy("Month first")),
        ],
        help_text=gettext_lazy("Needed only where 03/04/2027 could be either April or March."),
    )
