"""What a replayed packet knows of its record's earlier stops at the same step."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from funnels import packets, parts, trail_queries
from funnels.models import Processor, State
from funnels.parcels import Parcel
from processors.contract import LocalStep, Send
from processors.gathering import Gathering, Grouping
from storage import sql


def can_resend(step: Processor) -> bool:
    """It does something once for a record, which a replay repeats only if the step is named."""
    traits = step.traits
    is_blind = issubclass(traits, Send) or (issubclass(traits, LocalStep) and traits.delivers and not traits.keeps_keys)
    return is_blind or issubclass(traits, Grouping)


def recall(step: Processor, batch: Sequence[Parcel]) -> None:
    """Set `earlier` and `item.before` on the replayed parcels. A delay counts from a record's first stop here."""
    remembers = issubclass(step.traits, Send | LocalStep | Gathering) and not step.traits.keeps_keys
    replayed = [parcel for parcel in batch if parcel.replay] if remembers or step.delay else []
    if not replayed:
        return
    stops = defaultdict(list)
    for stop in trail_queries.stops_of_records(step.pk, {parcel.record_id for parcel in replayed}):
        stops[stop.record_id, stop.part, stop.removed_part, bool(stop.direct)].append(stop)
    for parcel in replayed:
        assert parcel.replay
        for stop in stops[parcel.record_id, parcel.part, parcel.removed_part, parcel.direct]:
            parcel.created_at = min(parcel.created_at, sql.instant(stop.created_at))
            if stop.id == parcel.id or parcel.replay.repeats(step.pk, stop.replay_id):
                continue
            if stop.state == State.DONE:
                parcel.earlier, parcel.item.before = stop, "passed"
            elif stop.state == State.FILTERED and not parcel.item.before:
                parcel.item.before = "filtered"


def maybe_renamed(step: Processor, batch: Sequence[Parcel]) -> list[Parcel]:
    """Replayed parts that are new to the step, though it has sent a part of their record whose key no longer exists.

    One that has failed here before is not among them: it has been checked, or a person has reprocessed it.
    """
    new = [
        each
        for each in batch
        if each.replay and step.pk not in each.replay.resend
        if each.part and not (each.removed_part or each.earlier or each.errors)
    ]
    if not new:
        return []
    keys = {each.record_id: each.record_key for each in new}
    sent = [stop for stop in trail_queries.stops_of_records(step.pk, keys) if stop.delivered and not stop.removed_part]
    existing = parts.with_their_parts(step.funnel_id, keys.values()) if sent else {}
    renamed = {stop.record_id for stop in sent if keys[stop.record_id] + stop.part not in existing}
    return [each for each in new if each.record_id in renamed]


def last_made(batch: Sequence[Parcel]) -> dict[int, int]:
    """By the id of each packet for a removed part, the last packet by which a split gave its record that part."""
    if not (removals := [each for each in batch if each.removed_part]):
        return {}
    trail = trail_queries.trails({each.record_id for each in removals})
    parts_of = {stop.id: stop.part for stop in trail}
    made = {
        (stop.record_id, stop.part): stop.id
        for stop in trail
        if not stop.removed_part and parts_of.get(stop.parent_id or 0, "") != stop.part
    }
    return {each.id: made.get((each.record_id, each.removed_part), 0) for each in removals}


def latest_packets(ids: Collection[int]) -> list[int]:
    """For each of these packets, the last one by which its record has passed the same step, as a replay's may have."""
    given = list(packets.by_id(ids).values_list("pk", "record_id", "processor_id", "part", "removed_part"))
    replayed = {
        (stop.record_id, stop.processor_id, stop.part, stop.removed_part): stop.id
        for stop in trail_queries.trails({record_id for _pk, record_id, *_place in given})
        if stop.replay_id and stop.state == State.DONE
    }
    return [replayed.get(row[1:], row[0]) for row in given]
