"""Until when a record waits for its event."""

from datetime import datetime, timedelta

from funnels.graph import Graph
from funnels.models import Branch, Processor
from funnels.windows import Window


class Deadlines:
    """A record whose time is up waits on while the steps on No are closed.

    Parked at such a step it would be out of its event's reach, and whoever paid on Sunday would be reminded on Monday.
    """

    def __init__(self, graph: Graph, step: Processor, timeout: timedelta) -> None:
        self.timeout, self.windows = timeout, windows_on_no(graph, step)
        # The packets of a batch share their time of arrival, and an opening is slow to work out.
        self._known: dict[datetime, datetime] = {}

    def of_record(self, since: datetime) -> datetime:
        if since not in self._known:
            time_is_up = since + self.timeout
            self._known[since] = min((each.next_open(time_is_up) for each in self.windows), default=time_is_up)
        return self._known[since]

    def of_event(self, since: datetime) -> datetime:
        return since + self.timeout


def windows_on_no(graph: Graph, step: Processor) -> list[Window]:
    """There are none if waiting on would make one of those steps late: it has no window, or a delay that counts."""
    below = [link.child for link in graph.links if link.parent_id == step.pk and link.branch == Branch.NO]
    windows = [window for each in below if (window := each.window) and not each.delay]
    return windows if len(windows) == len(below) else []
