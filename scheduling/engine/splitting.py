"""What a split's batch means for the parts of earlier revisions. A real run and a dry run both ask here.

A removed part gets a packet of its own at the split, which the same run then takes. So it shows in the trace, and
can wait in the queue like any other.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from django.utils.translation import gettext as _

from funnels import parts
from funnels.graph import Graph
from funnels.models import Branch, Processor, Reason
from funnels.parcels import Parcel, Wait
from funnels.queries import DIRECT
from processors.contract import LocalStep, Outcome
from processors.failures import Broken, Invalid, WrongResult
from processors.paths import Data
from reliability.delivery import things
from reliability.delivery.calls import Results
from scheduling.engine import walk


class Removal(NamedTuple):
    parent: Parcel
    part: str
    # As the part last was. None if retention has removed that: it then has its record's data.
    data: Data | None


@dataclass
class Plan:
    part_prefix: str
    lists: parts.Lists
    removals: list[Removal]


def has_parts(results: Results) -> bool:
    return any(isinstance(result, Outcome) and result.parts is not None for result in results.values())


def plan(graph: Graph, split: Processor, batch: Sequence[Parcel], results: Results) -> Plan:
    """It writes nothing. A record whose parts would take another split's keys is failed in `results`."""
    made = {each.id: result for each in batch if isinstance(result := results.get(each.id), Outcome)}
    batch = [parcel for parcel in batch if parcel.id in made and made[parcel.id].parts is not None]
    prefix, lists = parts.prefix(graph, split), parts.Lists(split, batch)
    is_joined = any(link.branch == DIRECT for link in graph.links_from(split))
    gone: list[tuple[Parcel, int, str]] = []
    # By record id and part. The earlier revision may be in this very batch.
    data: dict[tuple[int, str], Data] = {}
    for parcel in batch:
        names = parts.names(made[parcel.id], prefix)
        if clash := _clash(graph, split, lists.taken_by_others(parcel, names)):
            results[parcel.id] = clash
            continue
        for name, part in zip(names, made[parcel.id].parts or [], strict=True):
            data[parcel.record_id, parcel.part + name] = part
        earlier_record_id, removed = lists.note(parcel, names)
        gone += [(parcel, earlier_record_id, parcel.part + name) for name in removed]
        if is_joined and not names and lists.ever_had_parts(parcel):
            # It goes to the join with an empty list, or the receiver would keep the document with its old lines.
            results[parcel.id] = replace(made[parcel.id], filtered=False)
    if gone:
        data |= parts.last_data(split, [(record_id, part) for _parcel, record_id, part in gone])
    return Plan(prefix, lists, [Removal(parcel, part, data.get((record_id, part))) for parcel, record_id, part in gone])


def _clash(graph: Graph, split: Processor, taken: dict[int, str]) -> Invalid | None:
    for rival in graph.rival_splits(split) if taken else []:
        if rival.pk in taken:
            problem = _(
                "“%(other)s” has made a part with the same key: “%(key)s”. Start each split's key with its own word."
            )
            return Invalid(problem % {"other": rival, "key": taken[rival.pk].removeprefix("/")[:80]})
    return None


def removals_to_judge(batch: Sequence[Parcel], results: Results) -> list[Parcel]:
    # Few packets have a branch, and asking that first saves a call for each of the others.
    removals = [each for each in batch if each.branch and walk.is_removal(each)]
    return [each for each in removals if isinstance(results.get(each.id), Outcome)]


def judge_removals(graph: Graph, split: Processor, removals: Sequence[Parcel], routes: walk.Routes) -> Results:
    """Each goes down the Removed branch; with no step there, to the queue if a receiver still holds it.

    Call this while holding the funnel's lock.
    """
    results: Results = dict(parts.overtaken(split, removals))
    below, still_gone = graph.with_descendants([split]), [each for each in removals if each.id not in results]
    lines = things.lines_holding(split.funnel_id, below, still_gone)
    holders: dict[int, Processor] = {}
    if routes[Branch.REMOVED]:
        for parcel_id, held in lines.items():
            if until := things.unsettled_until(held):
                results[parcel_id] = Wait(until, Reason.DOUBT)
        things.forget_content([line for parcel_id, held in lines.items() if parcel_id not in results for line in held])
    else:
        holders = _held_locally(below, still_gone)
        holders |= {parcel_id: graph.processors[held[0].processor_id] for parcel_id, held in lines.items()}
    for parcel in still_gone:
        if parcel.id in results:
            continue
        if parcel.id in holders:
            problem = _(
                "This part is no longer in the list, but “%(step)s” has written it and its receiver still holds it. "
                "Remove it there, or add a step on the Removed branch and reprocess this."
            )
            results[parcel.id] = WrongResult(problem % {"step": holders[parcel.id]})
        else:
            results[parcel.id] = Outcome(branch="removed", note=_("This part is no longer in the list."))
    return results


def _held_locally(steps: Sequence[Processor], removals: Sequence[Parcel]) -> dict[int, Processor]:
    """By parcel id, a step whose destination inside Sluice holds that part."""
    local = [step for step in steps if step.is_a(LocalStep) and step.traits.keeps_keys]
    if not (local and removals):
        return {}
    owners = parts.with_their_parts(local[0].funnel_id, [parcel.item.key for parcel in removals])
    holders: dict[str, Processor] = {}
    for step in local:
        with suppress(Broken):
            kind = step.build()
            holders |= {owners[key]: step for key in kind.held(owners)} if isinstance(kind, LocalStep) else {}
    return {parcel.id: holders[parcel.item.key] for parcel in removals if parcel.item.key in holders}
