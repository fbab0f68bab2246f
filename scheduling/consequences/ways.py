"""Where the records at a step can still go, in one state of a funnel's graph."""

from collections.abc import Iterable
from functools import cached_property

from django.utils.translation import gettext as _

from funnels.graph import Graph
from funnels.models import Branch, Processor
from processors.failures import Broken

# A step's id, and the branch of it that a record must take.
Condition = tuple[int, str]
_CONDITIONAL = (Branch.YES, Branch.NO, Branch.FAILURE, Branch.REMOVED)


class Ways:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.steps = graph, graph.processors

    @cached_property
    def receivers(self) -> set[int]:
        return {pk for pk, step in self.steps.items() if _delivers(step)}

    def receivers_from(self, step_id: int, *, past_manual_steps: bool = True) -> set[int]:
        """Those that a record can get to if nothing fails. The step itself is one, if it delivers."""
        found: set[int] = set()
        pending = [self.steps[step_id]]
        while pending:
            step = pending.pop()
            if step.pk not in found:
                found.add(step.pk)
                children = [link.child for link in self.graph.links_from(step) if link.branch != Branch.FAILURE]
                pending += [child for child in children if past_manual_steps or child.is_auto]
        return found & self.receivers

    def unapproved_from(self, step_id: int) -> set[int]:
        """The receivers that a released record gets to with no further approval."""
        return self.receivers_from(step_id, past_manual_steps=False)

    @cached_property
    def conditions(self) -> dict[int, set[Condition]]:
        """By step, the branches that every way to it takes."""
        found: dict[int, set[Condition]] = {}
        for step in self.graph.parents_first():
            ways = [
                found[link.parent_id] | ({(link.parent_id, link.branch)} if link.branch in _CONDITIONAL else set())
                for link in self.graph.links_to(step)
            ]
            found[step.pk] = set.intersection(*ways) if ways else set()
        return found

    def named(self, ids: set[int]) -> str:
        return quoted(step for pk, step in self.steps.items() if pk in ids)


def quoted(things: Iterable[object]) -> str:
    return ", ".join(_("“%(name)s”") % {"name": each} for each in things)


def _delivers(step: Processor) -> bool:
    """A request may be set to only read."""
    try:
        return step.traits.delivers and step.build().delivers
    except Broken:
        return True
