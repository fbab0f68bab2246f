"""Making sure that a list which was read in pages had no row slip between them.

A row that is edited or deleted shifts the others, and no single page shows that. So the list is gone through again,
admitting nothing. If that gives the same rows, none had moved. If not, it is read anew.
"""

from dataclasses import asdict, dataclass
from typing import Any

from storage.text import digest, dumps

_ROUND, _PLACE = "rereading", "at"


@dataclass
class Tally:
    """What one time through a list gave, in any order. Its size does not grow with the list."""

    calls: int = 0
    # The sum of the rows' hashes, in hexadecimal.
    total: str = "0"

    def with_page(self, rows: list[Any]) -> "Tally":
        total = int(self.total, 16) + sum(int(digest(dumps(row)), 16) for row in rows)
        return Tally(self.calls + 1, f"{total:x}")

    def stored(self) -> dict[str, Any]:
        return asdict(self)


def is_check(round_number: int) -> bool:
    """Rounds take turns: 0 reads, 1 checks it, 2 reads anew, and so on."""
    return round_number % 2 == 1


def split(cursor: Any) -> tuple[int, Any]:
    """The round, and the service's own cursor."""
    if isinstance(cursor, dict) and _ROUND in cursor:
        return cursor[_ROUND], cursor[_PLACE]
    return 0, cursor


def join(round_number: int, place: Any) -> Any:
    return {_ROUND: round_number, _PLACE: place} if round_number else place
