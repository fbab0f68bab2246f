"""The values that pass between filters. Each is plain JSON, though some remember more than they show."""

from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from typing import Any

from django.utils.translation import gettext as _
from liquid import Undefined

from processors.failures import Invalid
from storage.text import dumps


class JsonText(str):
    """What the `json` filter gives: whole JSON, which `in_json` must not escape again."""

    __slots__ = ()


class Quotient(float):
    """A fraction such as a third. It is kept exact, so that three of them make 1."""

    exact: Fraction


class AmountText(str):
    """An amount as a country writes it. `¥1,250` alone could be read in two ways."""

    exact: Fraction


class MomentText(str):
    """A time in ISO form. Its offset alone would not say when the zone's clocks change."""

    moment: datetime


def plain(value: Any) -> Any:
    """`value` as a record holds it."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, range | tuple):
        return list(value)
    return float(value) if isinstance(value, Quotient) else value


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    return str(value) if isinstance(value, Decimal) else dumps(value)


def defined(value: Any) -> Any:
    """`value`, unless it stands for a missing field: that raises Liquid's UndefinedError."""
    if issubclass(type(value), Undefined):
        value.poke()
    return value


def shown(value: Any) -> dict[str, str]:
    """For a message."""
    return {"value": as_text(value)[:80]}


def chosen(value: Any, choices: Any) -> str:
    if not isinstance(value, str) or value not in choices:
        raise Invalid(_("“%(value)s” is not one of: %(known)s.") % {**shown(value), "known": ", ".join(choices)})
    return value
