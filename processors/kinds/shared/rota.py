"""Whose turn it is, on a list that may change between turns."""

from collections.abc import Iterable, Sequence
from typing import Any

from processors.values.matching import likeness
from storage.text import digest


class Rota:
    def __init__(self, names: Sequence[str], state: dict[str, Any] | None) -> None:
        """`state` is that of an earlier rota, to go on from."""
        self._names = names
        self._known = {likeness(name): name for name in names} | {name: name for name in names}
        self._next = 0
        if state:
            marks = [digest(name) for name in names]
            # If the last one chosen has left, whoever followed them has moved up into their place.
            self._next = marks.index(state["last"]) + 1 if state["last"] in marks else state["place"]
        self.state = state

    def find(self, name: str | None) -> str | None:
        """`name` as the list now spells it, or None if it is not there."""
        if not name:
            return None
        return self._known.get(name) or self._known.get(likeness(name))

    def recognise(self, names: Iterable[str]) -> None:
        """Have `find` know these too. They get no turns."""
        self._known |= {name: name for name in names}

    def take_turn(self) -> str:
        place = self._next if self._next < len(self._names) else 0
        self._next = place + 1
        # A hash, so that erasing that person does not also erase whose turn it is.
        self.state = {"last": digest(self._names[place]), "place": place}
        return self._names[place]
