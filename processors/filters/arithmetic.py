"""Filters on numbers: exact, and rounded half up."""

import math
import operator
from collections.abc import Callable
from decimal import Context, Decimal, localcontext
from fractions import Fraction
from typing import Any

from django.utils.translation import gettext as _

from processors.failures import Invalid
from processors.filters.limits import Filter
from processors.filters.values import AmountText, Quotient, as_text, chosen, shown
from processors.values import numbers

# As many as `numbers` reads on either side of the point.
DIGITS = 40
# A result with more places than this is no amount, and may be given as the nearest float.
EXACT_PLACES = 10
_WIDE = Context(prec=4 * DIGITS)


def readings(value: Any, decimal_mark: str = "") -> list[Fraction]:
    if isinstance(value, Quotient | AmountText):
        return [value.exact]
    return [Fraction(each) for each in numbers.readings(value, decimal_mark)]


def number(value: Any, decimal_mark: str = "") -> Fraction:
    found = readings(value, decimal_mark)
    if not found:
        raise Invalid(_("“%(value)s” is not a number.") % shown(value))
    if len(found) > 1:
        raise Invalid(_("“%(value)s” is not a number with one reading. Put to_number first.") % shown(value))
    return found[0]


def whole(value: Any) -> int:
    found = number(value)
    if found.denominator != 1:
        raise Invalid(_("“%(value)s” is not a whole number.") % shown(value))
    return found.numerator


def result(value: Fraction | int) -> int | float | str:
    if abs(value) >= 10**DIGITS:
        raise OverflowError
    if 10**EXACT_PLACES % value.denominator == 0:
        return numbers.as_json(_decimal(value))
    quotient = Quotient(value)
    # Or dividing in a loop would make the denominator grow without end.
    quotient.exact = Fraction(value).limit_denominator(10 ** (2 * DIGITS))
    return quotient


def _decimal(value: Fraction | int) -> Decimal:
    return _WIDE.divide(value.numerator, value.denominator)


def _half_up(value: Fraction, places: int) -> Fraction:
    if abs(places) > DIGITS:
        raise OverflowError
    step = Fraction(10) ** -places
    rounded = math.floor(abs(value) / step + Fraction(1, 2)) * step
    return rounded if value >= 0 else -rounded


def _calculating(function: Callable[..., Any], operands: int) -> Filter:
    def calculate(*values: Any) -> Any:
        if len(values) != operands:
            raise TypeError(_("wrong number of arguments"))
        return result(function(*map(number, values)))

    return calculate


def round_(value: Any, places: Any = 0) -> Any:
    return result(_half_up(number(value), whole(places)))


def to_number(value: Any, mark: Any = "") -> Any:
    decimal_mark = numbers.DECIMAL_MARKS[chosen(mark, numbers.DECIMAL_MARKS)] if mark else ""
    return result(number(value, decimal_mark))


def decimals(value: Any, places: Any = 2) -> str:
    count = whole(places)
    rounded = _half_up(number(value), count)
    return _amount(f"{_decimal(rounded):.{max(count, 0)}f}", rounded)


def money(value: Any, currency: Any = "", locale: Any = "en") -> str:
    # Slow to import, and few funnels need it.
    from babel import Locale, UnknownLocaleError
    from babel import numbers as formats

    code = as_text(currency).strip().upper()
    if code and not formats.is_currency(code):
        raise Invalid(_("“%(value)s” is not a currency code.") % shown(currency))
    try:
        country = Locale.parse(as_text(locale)[:40].replace("-", "_"))
    except (UnknownLocaleError, ValueError):
        raise Invalid(_("“%(value)s” is not a locale, such as ru or en_US.") % shown(locale)) from None
    # Rounded here, since Babel rounds half to even.
    rounded = _half_up(number(value), formats.get_currency_precision(code))
    with localcontext(_WIDE):
        if code:
            return _amount(formats.format_currency(_decimal(rounded), code, locale=country), rounded)
        return _amount(formats.format_decimal(_decimal(rounded), "#,##0.00", locale=country), rounded)


def _amount(text: str, exact: Fraction) -> str:
    amount = AmountText(text)
    amount.exact = exact
    return amount


FILTERS: dict[str, Filter] = {
    "plus": _calculating(operator.add, 2),
    "minus": _calculating(operator.sub, 2),
    "times": _calculating(operator.mul, 2),
    "divided_by": _calculating(operator.truediv, 2),
    "modulo": _calculating(operator.mod, 2),
    "at_least": _calculating(max, 2),
    "at_most": _calculating(min, 2),
    "abs": _calculating(abs, 1),
    "ceil": _calculating(math.ceil, 1),
    "floor": _calculating(math.floor, 1),
    "round": round_,
    "to_number": to_number,
    "decimals": decimals,
    "money": money,
}
