"""The filters as 0.1.0 had them. Stored keys were worked out with these, so their results must never change."""

from decimal import Decimal
from functools import wraps
from typing import Any

from django.utils.translation import gettext as _

from processors.failures import Invalid
from processors.filters.limits import Filter, bounded
from processors.filters.values import defined, shown
from processors.values import numbers
from storage.text import dumps

ARITHMETIC = ("plus", "minus", "times", "divided_by", "modulo", "round", "ceil", "floor", "abs")
CALCULATING = (*ARITHMETIC, "at_least", "at_most", "sum", "sort", "date")
# Liquid's own `uniq` and `date` slow down with the square of their input.
LONGEST_INPUT = 5000


def filters(built_in: dict[str, Filter]) -> dict[str, Filter]:
    found: dict[str, Filter] = {**built_in, "divided_by": _divide, "json": lambda value: dumps(defined(value))}
    found |= {name: _on_numbers(found[name]) for name in ARITHMETIC}
    found |= {name: _on_short_input(found[name]) for name in ("uniq", "date")}
    return {name: bounded(name, function) for name, function in found.items()}


def _divide(left: Any, right: Any) -> float:
    return float(Decimal(str(left)) / Decimal(str(right)))


def _on_numbers(function: Filter) -> Filter:
    def read(value: Any) -> Any:
        found = numbers.number(defined(value))
        if found is None:
            raise Invalid(_("“%(value)s” is not a number.") % shown(value))
        return value if isinstance(value, float) else numbers.as_json(found)

    @wraps(function)
    def calculate(*values: Any) -> Any:
        result = function(*map(read, values))
        return int(result) if isinstance(result, float) and result.is_integer() else result

    return calculate


def _on_short_input(function: Filter) -> Filter:
    @wraps(function)
    def checked(value: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(value, str | list | range) and len(value) > LONGEST_INPUT:
            raise Invalid(_("“%(value)s” is too long for a key.") % shown(value))
        return function(value, *arguments, **options)

    return checked
