"""Comparing values in a template, as numbers or dates where both are."""

import operator
from collections.abc import Callable
from datetime import UTC
from typing import Any

from django.utils.translation import gettext as _

from processors.failures import Invalid
from processors.filters import arithmetic, times
from processors.filters.values import as_text
from processors.values import numbers

Comparison = Callable[[Any, Any], bool]


def instants(value: Any) -> list[Any]:
    return [times.moment(each).astimezone(UTC) for each in times.readings(value)]


def _by_meaning(compare: Comparison, left: Any, right: Any) -> bool | None:
    """None unless both are numbers or both are dates."""
    for readings in (arithmetic.readings, instants):
        answers = {compare(first, second) for first in readings(left) for second in readings(right)}
        if len(answers) > 1:
            raise Invalid(_("“%(left)s” or “%(right)s” can be read in two ways.") % _both(left, right))
        if answers:
            return answers.pop()
    return None


def _both(left: Any, right: Any) -> dict[str, str]:
    return {"left": as_text(left)[:80], "right": as_text(right)[:80]}


def equal(left: Any, right: Any) -> bool:
    if isinstance(left, bool) != isinstance(right, bool):
        return False
    # Both ways round, since Liquid's `empty` and `blank` do the comparing themselves.
    if left == right or right == left:
        return True
    if any(isinstance(each, str) and numbers.CODE.fullmatch(each) for each in (left, right)):
        return False
    return bool(_by_meaning(operator.eq, left, right))


def ordered(compare: Comparison, left: Any, right: Any) -> bool:
    if left is None or right is None:
        return False
    answer = _by_meaning(compare, left, right)
    if answer is not None:
        return answer
    if all(isinstance(each, str) and not (arithmetic.readings(each) or instants(each)) for each in (left, right)):
        return compare(left, right)
    raise Invalid(_("“%(left)s” and “%(right)s” are not both numbers or both dates.") % _both(left, right))
