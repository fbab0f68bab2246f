"""Calls about many records, with an answer for each, in order. The answer for one that failed is the exception."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from processors.failures import Invalid

T = TypeVar("T")


def in_turn(call: Callable[[T], Any], things: Sequence[T]) -> list[Any]:
    """One call a thing. After a failure that is not the thing's own, the rest are not tried."""
    return _walk(lambda part: [call(part[0])], [[thing] for thing in things])


def splitting(call: Callable[[Sequence[T]], Sequence[Any]], things: Sequence[T]) -> list[Any]:
    """One call for all. If it is refused as a whole, its halves are tried until the bad things stand alone."""
    return _walk(call, [things] if things else [])


def _walk(call: Callable[[Sequence[T]], Sequence[Any]], parts: list[Sequence[T]]) -> list[Any]:
    answers: list[Any] = []
    while parts:
        part = parts.pop(0)
        try:
            answers += call(part)
        except Invalid as refusal:
            if len(part) > 1 and not refusal.uncertain:
                parts[:0] = [part[: len(part) // 2], part[len(part) // 2 :]]
            else:
                answers += [refusal] * len(part)
        except Exception as error:
            return answers + [error] * (len(part) + sum(map(len, parts)))
    return answers


def then(answers: Sequence[Any], call: Callable[[list[Any]], Sequence[Any]]) -> list[Any]:
    """Puts the answers that are not failures through `call`, each keeping its place."""
    good = [answer for answer in answers if not isinstance(answer, Exception)]
    further = iter(call(good) if good else [])
    return [answer if isinstance(answer, Exception) else next(further) for answer in answers]
