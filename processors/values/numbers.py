"""Numbers as people type them: `1 250,50`, `$1,250.50`, `1.250,50 €`, `(15)`, `15-`."""

import re
from decimal import Decimal
from typing import Any

_PLAIN = re.compile(r"[+-]?\d{1,40}(\.\d{1,40})?([eE][+-]?\d{1,2})?", re.ASCII)
_CURRENCY = r"(?:[$€£¥₽₸₴]|руб\.?|р\.?|RUB|USD|EUR|GBP)"
_WITH_SIGN_AND_CURRENCY = re.compile(
    rf"([+-]?)\s*{_CURRENCY}?\s*([+-]?)\s*([0-9.,][0-9.,'’\s]{{0,60}}?)\s*{_CURRENCY}?", re.IGNORECASE
)
# No number is longer, and a long run of spaces would keep the pattern above busy for hours.
LONGEST = 120
# What people put between thousands, besides a point or a comma.
SPACERS = " '’\xa0\u2009\u202f"
# By the name that a setting or a filter gives them.
DECIMAL_MARKS = {"point": ".", "comma": ","}
# Digits with a leading zero, such as 007, are a code and not the number 7.
CODE = re.compile(r"0\d+")


def grouped(mark: str) -> str:
    """A pattern for a whole number with its thousands set apart, either by `mark` or by spacers."""
    return rf"[1-9][0-9]{{0,2}}(?:(?:[{mark}][0-9]{{3}})+|(?:[{SPACERS}][0-9]{{3}})+)"


_SPELLINGS = {
    mark: re.compile(rf"(\d*|{grouped(group)})(?:[{mark}](\d+))?") for mark, group in ((".", ","), (",", "."))
}


def readings(value: Any, decimal_mark: str = "") -> list[Decimal]:
    """What `value` may mean: nothing if it is no number, two numbers for text such as `1,250`."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return []
    text = str(value).strip()
    if len(text) > LONGEST:
        return []
    if _PLAIN.fullmatch(text) and (decimal_mark != "," or not isinstance(value, str)):
        return [Decimal(text)]
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    match = _WITH_SIGN_AND_CURRENCY.fullmatch(text.replace("−", "-"))
    if not match or (match[1] and match[2]):
        return []
    found = {}
    for mark, spelling in _SPELLINGS.items():
        if parts := spelling.fullmatch(match[3]):
            whole = re.sub(r"\D", "", parts[1]) or "0"
            found[mark] = Decimal(match[1] + match[2] + whole + (f".{parts[2]}" if parts[2] else ""))
    return [found[decimal_mark]] if decimal_mark in found else list(dict.fromkeys(found.values()))


def number(value: Any) -> Decimal | None:
    """`value` as a number, if it can mean only one."""
    found = readings(value)
    return found[0] if len(found) == 1 else None


def as_json(value: Decimal) -> int | float | str:
    """A JSON number, or text where a float would round it."""
    if value == value.to_integral_value():
        return int(value)
    return float(value) if Decimal(repr(float(value))) == value else format(value, "f")
