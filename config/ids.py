"""Ids that come from outside. The database refuses a number that is too large for its columns."""

from collections.abc import Iterable

LARGEST_ID = 2**63 - 1


def possible_ids(numbers: Iterable[int]) -> list[int]:
    return [number for number in numbers if 0 < number <= LARGEST_ID]


def as_id(text: str) -> int:
    """An id from an address or a form; 0, which no row has, for anything else."""
    return int(text) if text.isdecimal() and len(text) < 19 else 0
