"""The parts of split records: what they are called, and which of them later revisions have removed."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from django.utils.translation import gettext as _

from funnels import shared_fields
from funnels.graph import Graph
from funnels.models import Packet, PartList, Processor, Record, State
from funnels.parcels import Parcel
from processors.contract import Outcome
from processors.paths import Data
from storage import bulk


def prefix(graph: Graph, split: Processor) -> str:
    """Two splits of one record would both make KEY/1, so the one that was added later makes KEY/NAME/1."""
    if split.progress.part_prefix or not _numbers_parts(split):
        return split.progress.part_prefix
    rivals = graph.rival_splits(split)
    taken = any(each.pk < split.pk and _numbers_parts(each) and not each.progress.part_prefix for each in rivals)
    return f"/{split.name}" if taken else ""


def _numbers_parts(split: Processor) -> bool:
    return split.traits.numbers_parts(split.config)


def names(outcome: Outcome, prefix: str) -> list[str]:
    """What follows the key in each part's key."""
    if outcome.part_keys is not None:
        return [f"/{key}" for key in outcome.part_keys]
    return [f"{prefix}/{number}" for number in range(1, len(outcome.parts or []) + 1)]


class Lists:
    """A split's part lists for one batch. Use it while holding the funnel's lock."""

    def __init__(self, split: Processor, batch: Sequence[Parcel]) -> None:
        self.split = split
        self.hashes = {parcel.id: Record.hash_of(split.funnel_id, parcel.item.key) for parcel in batch}
        self.own: dict[str, PartList] = {}
        self.of_others: dict[str, list[PartList]] = defaultdict(list)
        for stored in PartList.objects.filter(key_hash__in=bulk.among(set(self.hashes.values()))):
            if stored.processor_id == split.pk:
                self.own[stored.key_hash] = stored
            else:
                self.of_others[stored.key_hash].append(stored)
        self.changed: dict[str, PartList] = {}

    def taken_by_others(self, parcel: Parcel, wanted: Collection[str]) -> dict[int, str]:
        """By the id of each other split that has made one of these names of this very revision, that name."""
        same_revision = [each for each in self.of_others[self.hashes[parcel.id]] if each.rank == parcel.item.rank]
        return {each.processor_id: min(both) for each in same_revision if (both := {*each.names} & {*wanted})}

    def note(self, parcel: Parcel, made: list[str]) -> tuple[int, list[str]]:
        """Returns the id of the record that the list was last made of, and the names that this revision removes."""
        key_hash, rank = self.hashes[parcel.id], parcel.item.rank
        before = self.own.get(key_hash) or PartList(rank="", names=[], record_id=0)
        ever = dict.fromkeys([*(before.removed or []), *before.names, *made])
        # An older revision that comes late removes nothing, but what only it has is out of date already.
        is_late = before.rank > rank
        latest = before if is_late else PartList(record_id=parcel.record_id, rank=rank, names=made)
        present = set(latest.names)
        latest.processor_id, latest.key_hash = self.split.pk, key_hash
        latest.removed = [name for name in ever if name not in present] or None
        self.own[key_hash] = self.changed[key_hash] = latest
        return before.record_id, [name for name in before.names if name not in present]

    def ever_had_parts(self, parcel: Parcel) -> bool:
        """Call `note` first."""
        latest = self.own[self.hashes[parcel.id]]
        return bool(latest.names or latest.removed)

    def write(self) -> None:
        bulk.upsert(list(self.changed.values()), unique=["key_hash", "processor_id"])


def last_data(split: Processor, wanted: Collection[tuple[int, str]]) -> dict[tuple[int, str], Data]:
    """By record id and part, the data that the split gave those parts, where retention has not removed it."""
    record_ids = bulk.among({record_id for record_id, _part in wanted})
    made_by = Packet.objects.filter(record_id__in=record_ids, processor=split).values("pk")
    children = Packet.objects.filter(record_id__in=record_ids, parent_id__in=made_by).exclude(data=None)
    rows = children.filter(part__in=bulk.among({part for _record_id, part in wanted})).order_by("-id")
    found: list[Any] = list(rows.values_list("record_id", "part", "data", "base_id", named=True))
    bases = shared_fields.load({row.base_id for row in found if row.base_id})
    return {(row.record_id, row.part): (bases[row.base_id].data if row.base_id else {}) | row.data for row in found}


class _Names(NamedTuple):
    rank: str
    present: set[str]
    removed: set[str]


def overtaken(step: Processor, batch: Sequence[Parcel], *, removals_only: bool = False) -> dict[int, Outcome]:
    """By parcel id, a filtered outcome for those that a newer revision has made wrong to write.

    These are parts that the newer revision lacks, which would stay at the receiver, and removals of parts that it has.
    """
    chosen = [parcel for parcel in batch if parcel.part and (parcel.removed_part or not removals_only)]
    if not chosen:
        return {}
    cuts = _key_cuts(step.funnel_id, chosen)
    stored = PartList.objects.filter(key_hash__in=bulk.among({key_hash for _parcel, key_hash, _rest in cuts}))
    if not any(parcel.removed_part for parcel in chosen):
        stored = stored.exclude(removed=None)
    if not cuts or not stored:
        return {}
    graph, lists = Graph(step.funnel), defaultdict(list)
    for each in stored:
        split = graph.processors.get(each.processor_id)
        if split and step in graph.with_descendants([split]):
            lists[each.key_hash].append(_Names(each.rank, set(each.names), set(each.removed or ())))
    ends = {}
    for parcel, key_hash, rest in cuts:
        rank, of_key = parcel.item.rank, lists[key_hash]
        if not parcel.removed_part:
            if any(each.rank > rank and not each.removed.isdisjoint(wholes(rest)) for each in of_key):
                ends[parcel.id] = Outcome(filtered=True, note=_("A newer revision no longer has this part."))
        else:
            split_further = parcel.part.removeprefix(parcel.removed_part)
            if _is_back(rest.removesuffix(split_further), rank, of_key):
                ends[parcel.id] = Outcome(filtered=True, note=_("A later revision has this part again."))
    return ends


def _is_back(name: str, rank: str, lists: Sequence[_Names]) -> bool:
    """A newer revision has the removed part again, or a replay has given it back to the revision that lost it."""
    if any(each.rank > rank and name in each.present for each in lists):
        return True
    same = [each for each in lists if each.rank == rank]
    return any(name in each.present for each in same) and not any(name in each.removed for each in same)


def being_removed(funnel_id: int, batch: Sequence[Parcel]) -> set[int]:
    """The ids of the parcels whose part a step on a Removed branch is working on just now."""
    if not batch:
        return set()
    hashes = {parcel.id: whole_hash(funnel_id, parcel) for parcel in batch}
    running = Packet.objects.filter(record__key_hash__in=bulk.among(set(hashes.values())), state=State.RUNNING)
    removing = set(running.exclude(removed_part="").values_list("record__key_hash", "removed_part"))
    return {each.id for each in batch if any((hashes[each.id], part) in removing for part in wholes(each.part))}


def whole_hash(funnel_id: int, parcel: Parcel) -> str:
    """The hash of its record's key."""
    return Record.hash_of(funnel_id, parcel.record_key)


def _key_cuts(funnel_id: int, batch: Sequence[Parcel]) -> list[tuple[Parcel, str, str]]:
    """For each place in a parcel's key at which a split may have added a name: the hash up to it, and the rest."""
    return [
        (parcel, Record.hash_of(funnel_id, parcel.item.key[:cut]), parcel.item.key[cut:])
        for parcel in batch
        if parcel.part
        for cut in range(len(parcel.item.key) - len(parcel.part), len(parcel.item.key))
        if parcel.item.key[cut] == "/"
    ]


def wholes(part: str) -> list[str]:
    """The part, and those that it may have been split from: /2/1 and /2."""
    return [part, *(part[:place] for place in range(1, len(part)) if part[place] == "/")]


def with_their_parts(funnel_id: int, keys: Collection[str]) -> dict[str, str]:
    """Each of `keys`, and the keys of all that was split from it, with the one of `keys` that it belongs to."""
    found = level = {key: key for key in keys}
    while level:
        hashes = {Record.hash_of(funnel_id, key): key for key in level}
        lists = PartList.objects.filter(key_hash__in=bulk.among(hashes))
        level = {hashes[each.key_hash] + name: level[hashes[each.key_hash]] for each in lists for name in each.names}
        found = found | level
    return found
