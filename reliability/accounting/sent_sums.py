"""The sums of the numbers that each upsert last sent. Unlike the balance, they follow steps and replays."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Any, NamedTuple

from funnels.models import Funnel
from processors import paths
from processors.values import numbers
from reliability.accounting import large_days, read_back

_NAME_OF_AN_ID = re.compile(r"(^|[._ ])id$", re.IGNORECASE)


class Edited(NamedTuple):
    record_id: int
    key: str


@dataclass
class Sums:
    # By field, how many keys have a number in it, and their total.
    keys: Counter[str] = field(default_factory=Counter)
    totals: dict[str, Decimal] = field(default_factory=lambda: defaultdict(Decimal))
    # Fields in which some key has anything else. A sum of the rest would mislead.
    not_numbers: set[str] = field(default_factory=set)
    # Those that read-back found changed or missing. They count as they were sent.
    edited: list[Edited] = field(default_factory=list)

    def add(self, sent: Any) -> None:
        for name, value in _fields(sent):
            if name in self.not_numbers or paths.is_blank(value):
                continue
            amount = _amount(name, value)
            if amount is None:
                self.not_numbers.add(name)
            else:
                self.keys[name] += 1
                self.totals[name] += amount

    @property
    def rows(self) -> list[tuple[str, int, Decimal]]:
        return [(name, self.keys[name], total) for name, total in self.totals.items() if name not in self.not_numbers]


def are_too_many(funnel: Funnel, day: date) -> bool:
    """To add up while a page opens."""
    return read_back.of_day(funnel, day)[large_days.AT_ONCE :].exists()


def of_day(funnel: Funnel, day: date) -> dict[str, Sums]:
    """By the step's name. A key belongs to the day on which the revision that was last sent arrived."""
    found: dict[str, Sums] = defaultdict(Sums)
    lines = read_back.of_day(funnel, day).order_by("pk")
    rows: Any = lines.values_list("processor__name", "record_id", "key", "sent", "differs")
    for step, record_id, key, sent, differs in rows.iterator(2000):
        found[step].add(sent)
        if differs:
            found[step].edited.append(Edited(record_id, key))
    return {step: sums for step, sums in found.items() if sums.rows}


def _fields(sent: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Lists are not opened, since the same place in two lists need not mean the same thing."""
    for name, value in sent.items():
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _amount(name: str, value: Any) -> Decimal | None:
    is_phone = isinstance(value, str) and value.startswith("+")
    if is_phone or isinstance(value, bool | list) or _NAME_OF_AN_ID.search(name):
        return None
    found = numbers.number(value)
    # As in the balance, anything this large is an id or a slip.
    return found if found is not None and found.adjusted() < 16 else None
