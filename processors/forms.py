"""The form that names a kind's or a connection's settings, for the admin and the funnel file alike."""

import difflib
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from typing import Any, TypeVar

from django import forms
from django.core.exceptions import NON_FIELD_ERRORS
from django.utils.translation import gettext as _

from processors.fields import SecretField

F = TypeVar("F", bound=forms.BaseForm)
reading_stored = ContextVar("reading_stored", default=False)
_YES, _NO = ("true", "yes", "on", "1"), ("false", "no", "off", "0", "")
_EMPTY: tuple[Any, ...] = (None, "", [], {})


class SettingsError(Exception):
    """A wrong setting. `place` is the path to it, outermost name first."""

    def __init__(self, message: object, *place: str) -> None:
        self.message, self.place = str(message), place
        super().__init__(": ".join([*place, self.message]))


class SettingsForm(forms.Form):
    """Cleaned values are stored as JSON. A field's `initial` is its default."""

    @classmethod
    def secret_names(cls) -> list[str]:
        return [name for name, field in cls.base_fields.items() if isinstance(field, SecretField)]

    @classmethod
    def secrets_in_use(cls, values: Mapping[str, Any]) -> list[str]:
        """The secrets that may go with these other settings. An import asks for them."""
        return cls.secret_names()

    @classmethod
    def secrets_required(cls, values: Mapping[str, Any]) -> list[str]:
        """The secrets that `values` leaves out, and is refused without."""
        left_out = [name for name in cls.secret_names() if not values.get(name)]
        errors = _filled_form(cls, values, cls.defaults()).errors if left_out else {}
        return [name for name in left_out if name in errors]

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return {name: field.initial for name, field in cls.base_fields.items() if field.initial is not None}

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """`values`, from a funnel file or from storage, checked and typed."""
        return bind(cls, values, cls.defaults()).cleaned_data

    @classmethod
    def parse_stored(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Like `parse`, without the checks that an earlier release did not make when it saved `values`."""
        token = reading_stored.set(True)
        try:
            return cls.parse(values)
        finally:
            reading_stored.reset(token)

    @classmethod
    def split(cls, cleaned: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
        """What is worth storing of `cleaned`: the open settings, and the secret ones."""
        defaults, secret = cls.defaults(), cls.secret_names()
        kept = {name: value for name, value in cleaned.items() if _is_worth_storing(name, value, defaults)}
        return (
            {name: value for name, value in kept.items() if name not in secret},
            {name: value for name, value in kept.items() if name in secret},
        )


def _is_worth_storing(name: str, value: Any, defaults: Mapping[str, Any]) -> bool:
    if name in defaults:
        return bool(value != defaults[name])
    return value is not False and value not in _EMPTY


def refuse_unknown(names: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    for name in names:
        if name not in known:
            raise SettingsError(_("Unknown key “%(name)s”.") % {"name": name} + suggestion(name, known))


def suggestion(name: str, known: Iterable[str]) -> str:
    known = list(known)
    if nearest := difflib.get_close_matches(name.lower(), known, n=1):
        return " " + _("Did you mean “%(name)s”?") % {"name": nearest[0]}
    return " " + _("Choose from: %(names)s.") % {"names": ", ".join(known)} if known else ""


def bind(form_class: type[F], values: Mapping[str, Any], defaults: Mapping[str, Any], **options: Any) -> F:
    """A valid form from plain values rather than from a browser, or a SettingsError."""
    form = _filled_form(form_class, values, defaults, **options)
    for name, errors in form.errors.get_json_data().items():
        message, choices = errors[0]["message"], getattr(form.fields.get(name), "choices", None)
        if errors[0]["code"] == "invalid_choice" and isinstance(choices, list):
            message += suggestion(str(form.data.get(name)), [str(choice) for choice, _label in choices if choice])
        raise SettingsError(message, *([] if name == NON_FIELD_ERRORS else [name]))
    return form


def _filled_form(form_class: type[F], values: Mapping[str, Any], defaults: Mapping[str, Any], **options: Any) -> F:
    fields = form_class.base_fields  # type: ignore[attr-defined]
    refuse_unknown(values, fields)
    data = {**defaults, **{name: _posted(name, fields[name], value) for name, value in values.items()}}
    return form_class(data, **options)


def _posted(name: str, field: forms.Field, value: Any) -> Any:
    if isinstance(field, forms.BooleanField) and not isinstance(value, bool):
        word = str(value).strip().lower()
        if word not in _YES + _NO:
            raise SettingsError(_("Write true or false."), name)
        return word in _YES
    if isinstance(value, dict | list) and not getattr(field, "takes_structure", False):
        hint = _('Expected one value. Put a template in quotes: "{{ name }}".')
        raise SettingsError(hint, name)
    return value
