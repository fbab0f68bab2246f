"""The real record on which a step is tried while it is being edited."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from django.core import signing
from django.utils.translation import gettext as _

from funnels import parcels, samples
from funnels.graph import Graph
from funnels.models import Branch, Processor, State
from funnels.queries import DIRECT
from processors import registry
from processors.contract import Arrival, Effect, Item
from processors.gathering import Joining
from processors.paths import Data
from reliability.delivery import deliveries
from scheduling import dry_run
from scheduling.dry_run.starting import admit
from scheduling.dry_run.walking import visit_alone
from storage.text import dumps, loads

_SALT = "the record of a try"
# Working a record out tries each step on its way, so a long chain of new steps is cut short.
MOST_STEPS = 20


class Found(NamedTuple):
    item: Item | None
    # How it may differ from what will really come.
    note: str = ""


def calls_when_tried(processor: Processor) -> bool:
    """Whether a try would ask a service or cost money. A destination only says what it would send."""
    kind = processor.traits
    if kind.paid:
        return True
    if not getattr(kind, "calls_out", False):
        return False
    if not issubclass(kind, Effect) or kind.begin_try is not Effect.begin_try:
        return True
    try:
        return deliveries.of(processor.build(), processor) is None
    except Exception:
        # The try, once it is asked for, says what is wrong.
        return True


def coming_to(processor: Processor, parents: Sequence[samples.Place]) -> Found:
    if not processor.is_source:
        return _leaving(Graph(processor.funnel), parents, MOST_STEPS)
    # Not what another source of the funnel has brought.
    packet = processor.packets.filter(state=State.DONE).select_related("record").last() if processor.pk else None
    if packet and isinstance(packet.record.body, dict):
        return Found(parcels.item_of_record(packet.record, packet.record.body))
    return Found(samples.recent(processor.funnel, [(processor.pk, Branch.NEXT)]) if processor.pk else None)


def at_its_source(source: Processor, record: Item, data: Data) -> dry_run.Visit:
    """A source's key may be made of what came with the record, such as a header or the file's name."""
    [(parcel, is_duplicate)] = admit(source, [Arrival(data, meta=record.meta)])
    visit = visit_alone(source, parcel)
    # That the record is a duplicate of itself tells nothing.
    visit.duplicate = is_duplicate and data != record.data
    # Without a template the key is the source's own, which only reading the record gives.
    if source.config.get("key"):
        visit.notes.insert(0, _("Its key is “%(key)s”.") % {"key": parcel.item.key})
    return visit


def _leaving(graph: Graph, parents: Sequence[samples.Place], steps_left: int) -> Found:
    """While a funnel is being built, no record has passed its new steps yet, so those are tried on the way."""
    known = [(graph.processors[number], branch) for number, branch in parents if number in graph.processors]
    if not (known and steps_left and all(_is_new(step) for step, _branch in known)):
        return Found(samples.recent(graph.funnel, parents))
    step, branch = known[0]
    item, note = _reaching(graph, step, steps_left - 1)
    if item is None:
        return Found(None)
    names = {"step": step.name}
    if calls_when_tried(step):
        return Found(item, _("No record has passed “%(step)s” yet, so what it adds is missing.") % names)
    visit = dry_run.step(step, item.data, like=item)
    if visit.failure and branch == Branch.FAILURE:
        return Found(replace(item, data=visit.failure.attached(item.data, step.name)), note)
    if step.is_a(Joining) and branch == Branch.NEXT:
        return _joined(graph, step, visit, note, steps_left - 1)
    outcome = visit.outcome
    # A failure that follows from what an earlier step has yet to add says nothing of the record's way.
    is_explained = note and visit.failure
    if not is_explained and (not outcome or outcome.filtered or outcome.branch != branch):
        note = _("This record would not come this way from “%(step)s”. It only shows the fields.") % names
    item = visit.whole or item
    return Found(replace(item, data=outcome.parts[0] if outcome and outcome.parts else visit.output), note)


def _reaching(graph: Graph, step: Processor, steps_left: int) -> Found:
    return _leaving(graph, [(link.parent_id, link.branch) for link in graph.links_to(step)], steps_left)


def _joined(graph: Graph, join: Processor, part: dry_run.Visit, note: str, steps_left: int) -> Found:
    """What leaves a join is the record as it reached the split. Of its parts, only one has been tried."""
    splits = [link.parent for link in graph.links if link.child_id == join.pk and link.branch == DIRECT]
    record = _reaching(graph, splits[0], steps_left).item if splits else None
    kind = join.build()
    if record is None or not isinstance(kind, Joining):
        return Found(None)
    share = dict.fromkeys(kind.config["each"], "") if part.failure else part.output
    only_one = _("Only one of the parts that “%(step)s” joins is shown.") % {"step": join.name}
    return Found(replace(record, data=kind.whole(record, [share])), f"{note} {only_one}".strip())


def _is_new(step: Processor) -> bool:
    if step.is_source or step.kind not in registry.kinds():
        return False
    return not step.packets.filter(state__in=[State.DONE, State.FILTERED, State.DIVERTED]).exists()


def pinned(item: Item) -> str:
    """For the form to post back, so that the record stays the same while newer ones arrive."""
    return signing.dumps(dumps([item.data, item.meta, item.rank, item.marks]), salt=_SALT, compress=True)


def unpinned(pin: str) -> Item | None:
    try:
        return Item(*loads(signing.loads(pin, salt=_SALT)))
    except signing.BadSignature:
        return None
