"""For a preview: what would reach a receiver, beside what it has."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from funnels import trace
from funnels.models import Processor
from funnels.parcels import Parcel, Sent
from processors.contract import LocalStep
from processors.paths import Data
from reliability.delivery import deliveries
from scheduling.dry_run.results import Visit
from scheduling.replay.figures import AtStep, Example
from storage.text import dumps

MOST_EXAMPLES = 20
# A record that is sent whole shows all its fields, so fewer of those are shown.
MOST_WHOLE_EXAMPLES = 3


class Delivered(NamedTuple):
    parcel: Parcel
    visit: Visit
    # The step has delivered this record, or this part of it, before.
    is_again: bool


def count(counts: AtStep, batch: Sequence[Delivered]) -> set[int]:
    """Add them to the step's figures. Returns the ids of the records for which something would be sent or written."""
    changing = _count_writes(counts, batch) if counts.step.traits.keeps_keys else _count_sends(counts, batch)
    return {parcel.record_id for parcel in changing}


def _count_sends(counts: AtStep, batch: Sequence[Delivered]) -> Iterator[Parcel]:
    for parcel, visit, is_again in batch:
        if isinstance(visit.outcome, Sent) and visit.outcome.repeat:
            counts.skipped += 1
            continue
        counts.resent += is_again
        counts.new += not is_again
        _add_example(counts, parcel, None, visit.sends)
        yield parcel


def _count_writes(counts: AtStep, batch: Sequence[Delivered]) -> Iterator[Parcel]:
    written = [each for each in batch if not each.visit.repeat]
    counts.unchanged += len(batch) - len(written)
    copies, edited = _copies(counts.step, [each.parcel for each in written])
    is_local = counts.step.is_a(LocalStep)
    for parcel, visit, is_again in written:
        before = copies.get(parcel.id)
        if before is None:
            counts.new += 1
            # It has another key or list now, so the receiver keeps the old copy too.
            counts.abandoned += is_again and not is_local
        elif is_local and dumps(before) == dumps(visit.sends):
            counts.unchanged += 1
            continue
        else:
            counts.changed += 1
        counts.overwriting += parcel.id in edited
        _add_example(counts, parcel, before, visit.sends, parcel.id in edited)
        yield parcel


def _add_example(counts: AtStep, parcel: Parcel, before: Any, after: Any, was_edited: bool = False) -> None:
    if before is None and counts.new + counts.resent > MOST_WHOLE_EXAMPLES:
        return
    changes = trace.difference(*map(_fields, _without_equal_fields(before, after)))
    if before is not None:
        counts.fields.update(changes.keys())
    if len(counts.examples) < MOST_EXAMPLES or was_edited:
        counts.examples.append(Example(parcel.record_id, parcel.item.key, changes, was_edited, parcel.part))
        # Those that would overwrite a person's edit are shown first.
        counts.examples.sort(key=lambda each: not each.was_edited)
        del counts.examples[MOST_EXAMPLES:]


def _without_equal_fields(before: Any, after: Any) -> tuple[Any, Any]:
    """Most are equal, and need not be taken apart."""
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return before, after
    differing = [name for name in before | after if before.get(name) != after.get(name)]
    return {name: before.get(name) for name in differing}, {name: after.get(name) for name in differing}


def _fields(payload: Any, path: str = "") -> Data:
    """Nested objects, as most payloads have, by dotted paths."""
    if not (isinstance(payload, dict) and payload):
        return {path: payload} if path or payload else {}
    inner = (_fields(value, f"{path}.{name}" if path else name) for name, value in payload.items())
    return {name: value for each in inner for name, value in each.items()}


def _copies(step: Processor, batch: Sequence[Parcel]) -> tuple[dict[int, Any], set[int]]:
    """By parcel id, what the step's destination has as far as Sluice knows; and those that were edited there."""
    if not batch:
        return {}, set()
    kind = step.build()
    if isinstance(kind, LocalStep):
        rows = kind.copies({parcel.item.key for parcel in batch})
        return {parcel.id: rows[parcel.item.key] for parcel in batch if parcel.item.key in rows}, set()
    delivery = deliveries.of(kind, step)
    assert delivery
    delivery.prepare(batch)
    lines = delivery.lines(batch)
    copies = {pk: line.sent or {} for pk, line in lines.items() if line.remote_id or line.sent}
    return copies, {pk for pk, line in lines.items() if line.differs}
