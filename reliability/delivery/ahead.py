"""Which upserts' keys to begin ahead of their calls, for a receiver that answers sooner than a commit takes.

After a crash, a key that was begun in vain costs its upsert a wait and a search. A blind send would go to the queue,
so its key is never begun ahead.
"""

import time
from collections.abc import Sequence
from itertools import islice

from funnels.parcels import Parcel

# As many are begun as were called in this time, so far. Cancel is noticed that much later.
SECONDS = 0.1
# For fewer, the commits take little of the time.
FEWEST, MOST = 16, 64

Part = Sequence[Parcel]


class Upcoming:
    """One round's parts whose keys are not begun yet, in the order in which they will be called."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts = {part[0].id: part for part in parts}
        self._since = time.monotonic()
        self.calls_made = 0

    def take_beside(self, due: Sequence[Part], already_ahead: int) -> list[Part]:
        """Those that are worth beginning in the same transaction as `due`."""
        for part in due:
            self._parts.pop(part[0].id, None)
        count = self._count()
        if not due or count < FEWEST or already_ahead:
            return []
        chosen = list(islice(self._parts, min(count, MOST)))
        return [self._parts.pop(first_id) for first_id in chosen]

    def _count(self) -> int:
        return int(self.calls_made * SECONDS / (time.monotonic() - self._since))
