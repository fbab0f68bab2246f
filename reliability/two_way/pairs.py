"""Finding the funnel that runs the opposite way. It takes no setting: the lists' addresses show it."""

from dataclasses import dataclass
from typing import Any

from funnels.graph import Graph
from funnels.models import Branch, Funnel, Processor
from processors import two_way
from processors.templates import EVERY_FIELD
from processors.two_way import SyncSource, SyncUpsert


@dataclass
class WayBack:
    """An upsert below our source. It writes to a list from which other upserts write to the one that we read."""

    step: Processor
    # Those other upserts, each with the ids of its sources that read the list which `step` writes to.
    writers: dict[Processor, set[int]]
    # The fields of a row on which the step's write may depend.
    fields: set[str]


@dataclass
class Sync:
    source: Processor
    ways: list[WayBack]
    # The source also feeds other destinations, to which an echo is news.
    feeds_others: bool


def settings_of(processor: Processor) -> dict[str, Any]:
    return {**processor.settings_form.defaults(), **processor.typed_config}


def sync_of(source: Processor) -> Sync | None:
    """None unless the source is one direction of a two-way sync."""
    if not _may_sync(source):
        return None
    graph, ways = Graph(source.funnel), []
    if source.pk not in graph.processors:
        return None
    for step in _upserts_below(graph, source):
        # A funnel that writes to the list which it reads adds to that list, and others must see what it adds.
        if not _writes_to(step, source) and (writers := _writers(source, step)):
            ways.append(WayBack(step, writers, _fields_used(graph, source, step)))
    if not ways:
        return None
    return Sync(source, ways, feeds_others=bool(_destinations(graph, source) - {way.step for way in ways}))


def opposite_funnels(graph: Graph) -> list[Funnel]:
    ways = [way for source in graph.roots if (sync := sync_of(source)) for way in sync.ways]
    return list(dict.fromkeys(step.funnel for way in ways for step in way.writers))


def _may_sync(source: Processor) -> bool:
    """`each` and `repeats: always` ask for rows that have not changed."""
    return source.is_a(SyncSource) and not source.config.get("each") and source.config.get("repeats") != "always"


def _writes_to(step: Processor, source: Processor) -> bool:
    writer, reader = step.traits, source.traits
    assert issubclass(writer, SyncUpsert)
    assert issubclass(reader, SyncSource)
    if step.connection_id != source.connection_id:
        # Another connection to the same address may well be another account.
        return False
    return reader.list_address(settings_of(source)).is_among(writer.list_addresses(settings_of(step)))


def _writers(source: Processor, way_back: Processor) -> dict[Processor, set[int]]:
    writers: dict[Processor, set[int]] = {}
    readers = Processor.objects.present().filter(connection_id=way_back.connection_id or 0)
    for reader in readers.select_related("funnel"):
        if _may_sync(reader) and _writes_to(way_back, reader):
            for step in _upserts_below(Graph(reader.funnel), reader):
                if _writes_to(step, source):
                    writers.setdefault(step, set()).add(reader.pk)
    return writers


def _between(graph: Graph, source: Processor, step: Processor) -> list[Processor]:
    below = graph.with_descendants([source])
    return [each for each in below if each not in (source, step) and step in graph.with_descendants([each])]


def _upserts_below(graph: Graph, source: Processor) -> list[Processor]:
    """Those that get whole rows. A part of a row is no copy of it."""
    upserts = [each for each in graph.with_descendants([source]) if each.is_a(SyncUpsert)]
    return [step for step in upserts if not any(each.traits.splits for each in _between(graph, source, step))]


def _fields_used(graph: Graph, source: Processor, way_back: Processor) -> set[str]:
    fields: set[str] = set()
    for step in [*_between(graph, source, way_back), way_back]:
        kind = step.traits
        if issubclass(kind, SyncUpsert) and step == way_back:
            fields |= kind.fields_read(settings_of(step))
        else:
            fields |= two_way.fields_named(step.config) if kind.reads_named_fields else {EVERY_FIELD}
    return fields


def _destinations(graph: Graph, source: Processor) -> set[Processor]:
    """The steps that deliver a record which meets no failure."""
    reached = {source}
    for step in graph.parents_first():
        if any(link.parent in reached and link.branch != Branch.FAILURE for link in graph.links_to(step)):
            reached.add(step)
    return {step for step in reached if step.traits.delivers}
