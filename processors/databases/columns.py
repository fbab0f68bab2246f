"""A table's column, and the text in which a record's value goes into it: unchanged in meaning, or not at all."""

import json
import re
import uuid
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, tzinfo
from decimal import Decimal
from typing import Any, Literal

from django.utils.translation import gettext as _

from processors.failures import Invalid
from processors.templates import as_text
from processors.values import dates, numbers
from storage.text import parse, storable

# A `flag` is a whole number that also takes true and false. A `datetime` has no zone, and an `instant` has one.
# The server alone reads an `array` or an `other`.
Family = Literal[
    "text", "integer", "flag", "decimal", "boolean", "date", "datetime", "instant", "time", "json", "uuid", "binary",
    "array", "other",
]  # fmt: skip
_HELD_AS_JSON = ("json", "array", "other")
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[+-]?[0-9]{1,3})?")
_TIME = re.compile(r"(-?)([0-9]{1,3}):([0-5][0-9])(?::([0-5][0-9])(?:\.([0-9]+))?)?")
_FRACTION = re.compile(r":\d\d[.,](\d+)")
_HEX = re.compile(r"\\x(?:[0-9a-f]{2})*")


class _Unfit(Exception):
    """Its text says why, and may be empty."""


@dataclass(frozen=True)
class Column:
    name: str
    # As the server writes it, for messages.
    type: str
    family: Family
    nullable: bool = True
    has_default: bool = False
    # The server works out its values, and takes none.
    generated: bool = False
    # The most characters, and the most digits after the point, of a number or of seconds.
    length: int | None = None
    scale: int | None = None
    # The least number, and the first one that is too large.
    bounds: tuple[int, int] | None = None
    # The type that text is cast to. It has no length or scale, since a cast would cut a value to fit them.
    cast: str = ""

    def text(self, value: Any, zone: tzinfo) -> str | None:
        """One spelling for each value, or None for NULL. Raises Invalid if the column cannot hold the value."""
        is_empty = isinstance(value, str) and not value.strip() and self.family != "text"
        if value is None or is_empty:
            if not self.nullable:
                raise Invalid(_("The column “%(name)s” cannot be empty.") % {"name": self.name})
            return None
        try:
            return self._spell(value, zone)
        except _Unfit as unfit:
            raise self.refusal(value, str(unfit)) from None

    def refusal(self, value: Any, why: str) -> Invalid:
        named = {"name": self.name, "type": self.type, "value": as_text(value)[:80]}
        problem = _("The column “%(name)s” (%(type)s) cannot hold “%(value)s”.") % named
        return Invalid(f"{problem} {why}".strip())

    def holds(self, held: str | None, wanted: str | None, zone: tzinfo) -> bool:
        """Whether `held`, in the server's spelling, is the value that `wanted` spells."""
        if held == wanted or held is None or wanted is None:
            return held == wanted
        try:
            if self.family in _HELD_AS_JSON:
                return bool(_exact_json(held) == _exact_json(wanted))
            return self._spell(held, zone) == wanted
        except (_Unfit, ValueError):
            return False

    def shown(self, held: str | None) -> Any:
        """What the server holds, as a record would."""
        return parse(held) if held and self.family in _HELD_AS_JSON else held

    def _spell(self, value: Any, zone: tzinfo) -> str:
        match self.family:
            case "flag" if (truth := _TRUTHS.get(as_text(value).strip().lower())) is not None:
                return str(int(truth))
            case "integer" | "flag" | "decimal":
                return self._number(value)
            case "boolean":
                if (truth := _TRUTHS.get(as_text(value).strip().lower())) is None:
                    raise _Unfit(_("Write true or false."))
                return as_text(truth)
            case "date":
                return _day(value)
            case "datetime" | "instant":
                return self._moment(value, zone)
            case "time":
                return self._time(value)
            case "json":
                return _json(value)
            case "uuid":
                return _uuid(value)
            case "binary":
                text = as_text(value).lower()
                if not _HEX.fullmatch(text):
                    raise _Unfit(_("Write bytes in hexadecimal, as in \\x00ff."))
                return text
            case "array" if isinstance(value, list):
                return self._text(_array(value))
        return self._text(as_text(value))

    def _text(self, text: str) -> str:
        if storable(text) != text:
            raise _Unfit(_("It has a character that is not text, such as NUL."))
        if self.length is not None and len(text) > self.length:
            raise _Unfit(_("Its length is %(length)d.") % {"length": len(text)})
        return text

    def _number(self, value: Any) -> str:
        if isinstance(value, str) and numbers.CODE.fullmatch(value.strip()):
            raise _Unfit(_("Its leading zeros would be lost."))
        # `readings` is for what people type, and leaves out the very large and the very small.
        is_number = type(value) in (int, float) or _PLAIN_NUMBER.fullmatch(str(value))
        found = [Decimal(str(value))] if is_number else numbers.readings(value)
        number = _only(found, _("It is not a number."))
        whole, _point, fraction = format(number, "f").partition(".")
        fraction = self._fraction(fraction)
        if self.bounds and not self.bounds[0] <= number < self.bounds[1]:
            raise _Unfit(_("It is out of range."))
        return whole + fraction if number else "0"

    def _fraction(self, digits: str) -> str:
        digits = digits.rstrip("0")
        if self.scale is not None and len(digits) > self.scale:
            raise _Unfit(_("It would be rounded."))
        return f".{digits}" if digits else ""

    def _moment(self, value: Any, zone: tzinfo) -> str:
        read = _only(dates.readings(value), _("It is not a date."))
        if fraction := _FRACTION.search(value):
            # Only to refuse seconds that the column would round.
            self._fraction(fraction[1])
        moment = dates.as_moment(read, zone)
        try:
            if self.family == "datetime":
                return moment.astimezone(zone).replace(tzinfo=None).isoformat()
            if moment.replace(fold=0).utcoffset() != moment.replace(fold=1).utcoffset():
                raise _Unfit(_("The clocks change at that time, so it needs an offset."))
            return moment.astimezone(UTC).isoformat()
        except OverflowError:
            raise _Unfit(_("It is out of range.")) from None

    def _time(self, value: Any) -> str:
        if not (parts := _TIME.fullmatch(as_text(value).strip())):
            raise _Unfit(_("Write a time as 09:30 or 09:30:15."))
        sign, hours, minutes, seconds, fraction = parts.groups("")
        return f"{sign}{int(hours):02}:{minutes}:{seconds or '00'}{self._fraction(fraction)}"


def whole_bounds(bits: int, *, signed: bool = True) -> tuple[int, int]:
    return (-(2 ** (bits - 1)), 2 ** (bits - 1)) if signed else (0, 2**bits)


def decimal_bounds(precision: int, scale: int) -> tuple[int, int]:
    limit = 10 ** max(precision - scale, 0)
    return -limit, limit


def _only(readings: list[Any], if_none: str) -> Any:
    if len(readings) != 1:
        raise _Unfit(_("It can be read in two ways. Put a validate step first.") if readings else if_none)
    return readings[0]


def _day(value: Any) -> str:
    day: date = _only(dates.readings(value), _("It is not a date."))
    if not isinstance(day, datetime):
        return day.isoformat()
    if day.time() != time() or day.tzinfo:
        raise _Unfit(_("Its time of day would be lost."))
    return day.date().isoformat()


def _json(value: Any) -> str:
    try:
        text = as_text(value)
        _exact_json(text)
    except (ValueError, RecursionError):
        raise _Unfit(_("It is not JSON. For plain text, use the json filter.")) from None
    return text


def _exact_json(text: str) -> Any:
    def number(digits: str) -> tuple[Decimal]:
        # In a tuple, or 1 would equal true.
        return (Decimal(digits),)

    return json.loads(text, parse_float=number, parse_int=number, parse_constant=int)


def _uuid(value: Any) -> str:
    try:
        return str(uuid.UUID(as_text(value).strip()))
    except ValueError:
        raise _Unfit() from None


def _array(values: list[Any]) -> str:
    """As PostgreSQL writes one."""

    def member(value: Any) -> str:
        if isinstance(value, list):
            return _array(value)
        return "NULL" if value is None else '"' + re.sub(r'["\\]', r"\\\g<0>", as_text(value)) + '"'

    return "{" + ",".join(map(member, values)) + "}"
