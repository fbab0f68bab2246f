"""Reading one section of a funnel file, so that an error names its place there."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django import forms
from django.db import models
from django.utils.translation import gettext as _

from config.funnel_file import Groups, Section
from config.funnel_file.parsing import filled, is_nothing
from processors.failures import Broken
from processors.forms import SettingsError, bind, refuse_unknown, suggestion


@contextmanager
def inside(*place: str) -> Iterator[None]:
    """Puts `place` before that of any error."""
    try:
        yield
    except SettingsError as error:
        raise type(error)(error.message, *place, *error.place) from None
    except Broken as error:
        raise SettingsError(error.message, *place) from None


def as_section(value: Any) -> Section:
    if is_nothing(value):
        return {}
    if not isinstance(value, dict):
        raise SettingsError(_("Expected names with their values, as {name: value}."))
    return dict(value)


def known_kind(name: Any, known: Mapping[str, object]) -> str:
    if not isinstance(name, str) or name not in known:
        problem = _("Unknown kind “%(name)s”.") % {"name": name} if name else _("It has no kind.")
        raise SettingsError(problem + suggestion(str(name), known), "kind")
    return name


def form_values(section: Section, form: type[forms.ModelForm], groups: Groups, others: list[str]) -> Section:
    """The values for `form`, with the groups opened up and the `others` left out."""
    grouped = {field for group in groups.values() for field in group.values()}
    plain = [name for name in form.base_fields if name not in grouped]
    refuse_unknown(section, [*plain, *groups, *others])
    values = {name: section[name] for name in plain if name in section}
    for title, group in groups.items():
        with inside(title):
            refuse_unknown(members := as_section(section.get(title, "")), group)
            values |= {group[name]: value for name, value in members.items()}
    return values


def valid_form(form: Any, values: Section, instance: models.Model, groups: Groups | None = None) -> Any:
    """A valid form that has filled `instance`. What `values` leaves out goes back to its default."""
    defaults = forms.model_to_dict(type(instance)(), list(form.base_fields))
    refuse_unknown(values, form.base_fields)
    try:
        return bind(form, filled(values), defaults, instance=instance)
    except SettingsError as error:
        places = {field: (title, key) for title, group in (groups or {}).items() for key, field in group.items()}
        raise SettingsError(error.message, *places.get("".join(error.place), error.place)) from None
