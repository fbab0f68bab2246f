"""A funnel's processors and links in memory. `funnels.graph_rules` says whether they make sense."""

from collections import defaultdict
from collections.abc import Iterable
from graphlib import TopologicalSorter

from funnels import queries
from funnels.models import Branch, Funnel, Link, Processor


class Graph:
    def __init__(self, funnel: Funnel) -> None:
        self.funnel = funnel
        self.processors = {each.pk: each for each in queries.present_processors(funnel.pk)}
        for each in self.processors.values():
            each.funnel = funnel
        self.links = queries.links_of(funnel.pk)
        self._below: dict[int, list[Link]] = defaultdict(list)
        self._above: dict[int, list[Link]] = defaultdict(list)
        for link in self.links:
            link.parent, link.child = self.processors[link.parent_id], self.processors[link.child_id]
            self._below[link.parent_id].append(link)
            self._above[link.child_id].append(link)

    @property
    def roots(self) -> list[Processor]:
        return [each for each in self.processors.values() if not self.links_to(each)]

    def links_to(self, processor: Processor) -> list[Link]:
        """Those that a person has drawn."""
        return [link for link in self._above[processor.pk] if link.branch != queries.DIRECT]

    def links_from(self, processor: Processor) -> list[Link]:
        return self._below[processor.pk]

    def routes_from(self, processor: Processor) -> defaultdict[str, list[queries.Route]]:
        """By branch."""
        routes = defaultdict(list)
        for link in self._below[processor.pk]:
            routes[link.branch].append(queries.route(link.branch, link.child_id, link.child.mode, link.child.kind))
        return routes

    def children(self, processor: Processor) -> list[Processor]:
        return self._in_order({link.child_id for link in self._below[processor.pk]})

    def with_descendants(self, starts: Iterable[Processor]) -> list[Processor]:
        found: set[int] = set()
        pending = [each.pk for each in starts]
        while pending:
            if (current := pending.pop()) not in found:
                found.add(current)
                pending += [link.child_id for link in self._below[current]]
        return self._in_order(found)

    def descendants(self, processor: Processor) -> list[Processor]:
        return self.with_descendants(self.children(processor))

    def ancestors(self, processor: Processor, *, direct: bool = True) -> list[Processor]:
        found: set[int] = set()
        pending = [processor]
        while pending:
            current = pending.pop()
            for link in self._above[current.pk] if direct else self.links_to(current):
                if link.parent_id not in found:
                    found.add(link.parent_id)
                    pending.append(link.parent)
        return self._in_order(found)

    def manual_steps_below(self) -> dict[int, set[int]]:
        """By processor's id, the ids of the Manual steps that its packets can come to."""
        below: dict[int, set[int]] = {}
        for processor in reversed(self.parents_first()):
            children = self.children(processor)
            below[processor.pk] = {child.pk for child in children if not child.is_auto}
            below[processor.pk].update(*(below[child.pk] for child in children))
        return below

    def rival_splits(self, split: Processor) -> list[Processor]:
        """The other splits that one record can reach beside `split`, and whose parts go to the same place."""
        others = [each for each in self.processors.values() if each.traits.splits and each != split]
        return [
            each
            for each in others
            if self._destinations(each) & self._destinations(split) and self._are_side_by_side(each, split)
        ]

    def _destinations(self, processor: Processor) -> set[object]:
        below = self.with_descendants([processor])
        lists = {
            (each.kind, each.connection_id, *(str(each.typed_config.get(name)) for name in each.traits.target_fields))
            for each in below
            if each.traits.keeps_keys
        }
        return {*lists, *(each.pk for each in below)}

    def _are_side_by_side(self, one: Processor, other: Processor) -> bool:
        """Somewhere above them, a packet goes down two links at once: one towards each."""
        if one in self.with_descendants([other]) or other in self.with_descendants([one]):
            return False
        towards_one = [link for link in self.links if one in self.with_descendants([link.child])]
        forks = {
            (link.parent_id, link.branch, link.child_id)
            for link in self.links
            if other in self.with_descendants([link.child])
        }
        return any(
            (link.parent_id, link.branch) == (parent_id, branch) and link.child_id != child_id
            for link in towards_one
            for parent_id, branch, child_id in forks
        )

    def parents_first(self) -> list[Processor]:
        sorter: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(self.processors, ()))
        for pk in self.processors:
            sorter.add(pk, *(link.parent_id for link in self._above[pk]))
        return [self.processors[pk] for pk in sorter.static_order()]

    def _in_order(self, ids: set[int]) -> list[Processor]:
        return [each for pk, each in self.processors.items() if pk in ids]


def branches(processor: Processor) -> list[Branch]:
    """The branches on which `processor` can have children."""
    decides = processor.kind_class.decides_with(processor.config)
    usual = [Branch.YES, Branch.NO] if decides else [Branch.NEXT]
    return [*usual, Branch.REMOVED, Branch.FAILURE] if processor.kind_class.splits else [*usual, Branch.FAILURE]
