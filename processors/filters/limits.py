"""How much memory and time one template may take."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from typing import Any

from django.utils.translation import gettext as _

from processors.failures import Invalid

OUTPUT_LIMIT = 1024 * 1024
LOOP_LIMIT = 100_000
VALUE_LIMIT = 4 * OUTPUT_LIMIT
DEPTH_LIMIT = 100
# Of the thread's own processor time, so that a busy host fails no record.
SECONDS = 5
Filter = Callable[..., Any]
# Their lists can hold one long text many times over, so the number of members says little.
_CHECKED_WHOLE = ("concat", "group_by", "parse_json")
_hurry: ContextVar[float | None] = ContextVar("hurry", default=None)


class _TooSlowForHurry(BaseException):
    """It says nothing about the record, so no handler of failures may catch it."""


@contextmanager
def hurried(seconds: float) -> Iterator[None]:
    """A template that needs longer than this ends the block, and fails no record."""
    token = _hurry.set(seconds)
    try:
        with suppress(_TooSlowForHurry):
            yield
    finally:
        _hurry.reset(token)


def allowed(seconds: float) -> float:
    """`seconds`, or inside `hurried` its own limit."""
    return _hurry.get() or seconds


def out_of_time(failure: Invalid) -> BaseException:
    return _TooSlowForHurry() if _hurry.get() else failure


def new_deadline() -> float:
    return time.thread_time() + allowed(SECONDS)


def check_time(deadline: float) -> None:
    if time.thread_time() > deadline:
        raise out_of_time(Invalid(_("The template takes too long.")))


def in_time(members: Iterable[Any]) -> Iterator[Any]:
    """For one pass over a list in which each member may be slow."""
    deadline = new_deadline()
    for member in members:
        check_time(deadline)
        yield member


def check_size(size: int, given: Any = "") -> None:
    """A record's own long text may pass through a filter, but not grow."""
    if size > VALUE_LIMIT and not (isinstance(given, str) and size <= len(given)):
        raise Invalid(_("A value in the template is over 4 MB."))


def check_members(count: int) -> None:
    if count > LOOP_LIMIT:
        raise Invalid(_("A list in the template is too long."))


def _check_whole(value: Any) -> None:
    """The size and the depth of all that `value` holds."""
    size, pending = 0, [(value, 0)]
    while pending:
        inner, depth = pending.pop()
        size += 1 + (len(inner) if isinstance(inner, str) else 0)
        check_size(size)
        if depth > DEPTH_LIMIT:
            raise Invalid(_("A value in the template is nested too deeply."))
        if isinstance(inner, dict):
            inner = [*inner, *inner.values()]
        if isinstance(inner, list | tuple):
            pending += [(member, depth + 1) for member in inner]


def _before_replace(text: Any, search: Any = "", replacement: Any = "") -> None:
    text, search = str(text), str(search)
    check_size(len(text) + text.count(search) * (len(str(replacement)) - len(search)), text)


def _before_join(members: Any, separator: Any = " ") -> None:
    check_size(_count(members) * len(str(separator)))


def _count(value: Any) -> int:
    return sum(map(_count, value)) if isinstance(value, list | tuple | range) else 1


def _before_split(text: Any, separator: Any = "") -> None:
    check_members(str(text).count("" if separator is None else str(separator)))


# One call of these can multiply its input, so it is too late to look at the result.
_CHECKS_BEFORE: dict[str, Filter] = {"replace": _before_replace, "join": _before_join, "split": _before_split}


def bounded(name: str, function: Filter) -> Filter:
    """The filter `function`, with a check that what it gives is within the limits."""
    before = _CHECKS_BEFORE.get(name)

    @wraps(function)
    def checked(*values: Any, **options: Any) -> Any:
        if before:
            named = [value for option, value in options.items() if option != "environment"]
            before(*values, *named)
        result = function(*values, **options)
        if type(result) is list and type(values[0]) is not list:
            check_members(len(result))
        if name == "concat":
            check_members(len(result or ()))
        if name in _CHECKED_WHOLE:
            _check_whole(result)
        elif issubclass(type(result), str):
            check_size(len(result), values[0])
        return result

    return checked
