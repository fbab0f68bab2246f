"""This app's hand-written SQL: what every run asks, and the ORM would take longer to build than to run.

Statements that read packets or records are never prepared: a plan made just before a bulk load would scan all of it.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import date, datetime
from functools import partial
from typing import NamedTuple

from django.utils import timezone

from funnels.identity import ECHO_OF
from funnels.models import DayTotal, Funnel, Link, Mode, Permit, Processor, Run
from processors import registry
from processors.contract import Kind
from storage import bulk, sql
from storage.text import loads

# The graph

# The branch of a link that `funnels.direct_links` has made.
DIRECT = "direct"


class Route(NamedTuple):
    """Where a link leads."""

    child_id: int
    is_auto: bool
    is_direct: bool = False
    is_instant: bool = False


def present_processors(funnel_id: int) -> list[Processor]:
    condition = "funnels_processor.funnel_id = %s AND funnels_processor.removed_at IS NULL"
    return sql.select(Processor, f"{condition} {_IN_LISTED_ORDER}", funnel_id)


def links_of(funnel_id: int) -> list[Link]:
    condition = "funnels_link.parent_id IN (SELECT p.id FROM funnels_processor p WHERE p.funnel_id = %s)"
    return sql.select(Link, f"{condition} ORDER BY funnels_link.id", funnel_id)


def routes_from(processor_id: int) -> defaultdict[str, list[Route]]:
    """By branch."""
    statement = """
        SELECT l.branch, l.child_id, p.mode, p.kind FROM funnels_link l JOIN funnels_processor p ON p.id = l.child_id
        WHERE l.parent_id = %s ORDER BY l.id
    """
    routes = defaultdict(list)
    for branch, child_id, mode, kind in sql.prepared(statement, processor_id):
        routes[branch].append(route(branch, child_id, mode, kind))
    return routes


def route(branch: str, child_id: int, mode: str, kind: str) -> Route:
    return Route(child_id, mode == Mode.AUTO, branch == DIRECT, registry.kinds().get(kind, Kind).instant)


def sources_at(address: str) -> list[Processor]:
    condition = "funnels_processor.listens_to = %s AND funnels_processor.removed_at IS NULL"
    return sql.select(Processor, condition, address, related=("funnel",))


def is_unpaused(funnel_id: int) -> bool:
    return sql.exists(Funnel, "funnels_funnel.id = %s AND funnels_funnel.paused_at IS NULL", funnel_id)


_IN_LISTED_ORDER = 'ORDER BY funnels_processor."order", funnels_processor.id'

# Runs


class RunOrders(NamedTuple):
    """What people may have changed about a run since it began."""

    cancel_requested: bool
    sweeps: bool
    paused_at: datetime | None


def orders_of_live_run(run_id: int) -> RunOrders | None:
    statement = """
        SELECT r.cancel_requested, r.sweeps, CAST(f.paused_at AS text)
        FROM funnels_run r JOIN funnels_funnel f ON f.id = r.funnel_id
        WHERE r.id = %s AND r.status = 'running' AND r.lease_until > %s
    """
    for cancelled, sweeps, paused_at in sql.prepared(statement, run_id, timezone.now()):
        return RunOrders(bool(cancelled), bool(sweeps), sql.instant(paused_at))
    return None


def queued_run_of(processor_id: int) -> Run | None:
    return sql.first(Run, "funnels_run.processor_id = %s AND funnels_run.status = 'queued'", processor_id)


def queued_run_to_start(run_id: int) -> Run | None:
    """With its funnel, its processor and that processor's progress."""
    condition = "funnels_run.id = %s AND funnels_run.status = 'queued'"
    return sql.first(Run, condition, run_id, related=("funnel", "processor", "processor__progress"))


def live_worker_runs() -> list[Run]:
    """Those that count towards the limit, with their funnels and processors. A sync pass does not count."""
    condition = "funnels_run.status = 'running' AND funnels_run.lease_until > %s AND funnels_run.caller IS NULL"
    return sql.select(Run, condition, timezone.now(), related=("funnel", "processor"))


class QueuedRun(NamedTuple):
    id: int
    funnel_id: int
    # Its funnel has just given way.
    is_behind: bool


def next_queued_runs(
    limit: int,
    *,
    places: Mapping[int, int],
    only_funnel: int | None,
    busy_funnels: Collection[int],
    busy_processors: Collection[int],
) -> list[QueuedRun]:
    """Those of the funnels that hold the fewest `places` come first, and then the oldest."""
    conditions = ["r.status = 'queued'"]
    conditions += [f"r.funnel_id <> {pk:d}" for pk in busy_funnels]
    conditions += [f"r.processor_id <> {pk:d}" for pk in busy_processors]
    conditions += [f"r.funnel_id = {only_funnel:d}"] if only_funnel else []
    cases = " ".join(f"WHEN {pk:d} THEN {count:d}" for pk, count in places.items())
    held = f"CASE r.funnel_id {cases} ELSE 0 END," if places else ""
    statement = f"""
        SELECT r.id, r.funnel_id,
            r.funnel_id IN (SELECT y.funnel_id FROM funnels_run y WHERE y.status = 'queued' AND y.behind_until > %s)
                AS is_behind
        FROM funnels_run r WHERE {" AND ".join(conditions)}
        ORDER BY {held} is_behind, coalesce(r.place, r.id), r.id LIMIT %s
    """
    return list(map(QueuedRun._make, sql.prepared(statement, timezone.now(), limit)))


def has_pending_run(funnel_id: int) -> bool:
    condition = """
        funnels_run.funnel_id = %s AND funnels_run.status IN ('queued', 'running')
        AND (funnels_run.lease_until IS NULL OR funnels_run.lease_until > %s)
    """
    return sql.exists(Run, condition, funnel_id, timezone.now())


def follows_run_that_ended_after(run: Run, moment: datetime) -> bool:
    """Among the 50 runs before it, which keeps the look-up to the primary key."""
    condition = "funnels_run.id BETWEEN %s AND %s AND funnels_run.processor_id = %s AND funnels_run.finished_at > %s"
    return sql.exists(Run, condition, run.pk - 50, run.pk, run.processor_id, moment)


# Records


class Revision(NamedTuple):
    """The first fields are those by which the revisions of a key sort."""

    version: str
    revision: int
    record_id: int
    content_hash: str
    received_at: datetime
    # As an ISO date: no duplicate of it has come later.
    seen_until: str
    is_echo: bool


def revisions_by_key(key_hashes: Collection[str]) -> defaultdict[str, list[Revision]]:
    members = bulk.among(key_hashes)
    statement = f"""
        SELECT r.key_hash, r.version, r.revision, r.id, r.content_hash, CAST(r.received_at AS text),
            CAST(coalesce(r.seen_until, r.day) AS text), r.marks
        FROM funnels_record r WHERE r.key_hash IN ({members.sql})
    """
    found = defaultdict(list)
    for key_hash, *sorting, received_at, seen_until, marks in sql.rows(statement, *members.params):
        is_echo = marks is not None and ECHO_OF in loads(marks)
        found[key_hash].append(Revision._make([*sorting, sql.instant(received_at), seen_until, is_echo]))
    return found


def seen_deliveries(digests: Collection[str]) -> set[str]:
    members = bulk.among(digests)
    statement = f"SELECT d.digest FROM funnels_seendelivery d WHERE d.digest IN ({members.sql})"
    return {digest for (digest,) in sql.rows(statement, *members.params)}


def day_total(funnel_id: int, day: date) -> DayTotal | None:
    return sql.first(DayTotal, "funnels_daytotal.funnel_id = %s AND funnels_daytotal.day = %s", funnel_id, day)


# Packets

# As a range, so that only the index by state can give `ORDER BY permit, id`, whatever the planner's statistics say.
_READY = f"p.state = 'waiting' AND p.permit BETWEEN {Permit.RELEASED:d} AND {Permit.RELEASED:d}"


class PacketRow(NamedTuple):
    """A packet with its record. JSON and times are text, which spares the driver a conversion for each value."""

    id: int
    record_id: int
    data: str | None
    meta: str | None
    key: str
    revision: int
    day: str
    version: str
    marks: str | None
    created_at: str
    sweeping: int
    holder_id: int | None
    part: str
    base_id: int | None
    size: int
    replay_id: int | None
    # It has been tried, hurried or held back before, so its other columns are worth fetching.
    has_history: bool


# As `PacketRow._make`, but with no call into Python for each of a batch's rows.
_as_packet_row = partial(tuple.__new__, PacketRow)
_DATA = "coalesce(p.data, (SELECT h.data FROM funnels_packet h WHERE h.id = p.holder_id), r.body)"
_PACKET_ROWS = f"""
    SELECT p.id, p.record_id, {{data}},
        r.meta, r."key", r.revision, CAST(r.day AS text), r.version, r.marks,
        CAST(p.created_at AS text), CAST(p.sweeping AS integer),
        CASE WHEN p.data IS NULL THEN p.holder_id ELSE p.id END, p.part, p.base_id, p.size, p.replay_id,
        p.rush OR p.direct OR p.attempts + p.interruptions + p.children > 0
            OR p.bundle || p.branch || p.removed_part <> ''
            OR p.errors IS NOT NULL OR coalesce(p.refused_at, p.limited_since) IS NOT NULL
            OR p.permit <> {Permit.RELEASED:d}
    FROM funnels_packet p JOIN funnels_record r ON r.id = p.record_id
"""


def packets_by_id(ids: Collection[int]) -> list[PacketRow]:
    members = bulk.among(ids)
    statement = f"{_PACKET_ROWS.format(data=_DATA)} WHERE p.id IN ({members.sql})"
    return list(map(_as_packet_row, sql.rows(statement, *members.params)))


def oldest_ready_packets(processor_id: int, caller: int | None, limit: int, largest: int) -> list[PacketRow]:
    """Those whose size is over `largest` come without their data."""
    sql.prefer_index_order()
    owner = "p.caller IS NULL" if caller is None else f"p.caller = {caller:d}"
    rows = _PACKET_ROWS.format(data=f"CASE WHEN p.size <= {largest:d} THEN {_DATA} END")
    statement = f"{rows} WHERE p.processor_id = %s AND {_READY} AND {owner} ORDER BY p.permit, p.id LIMIT %s"
    return list(map(_as_packet_row, sql.rows(statement, processor_id, limit)))


def has_ready_packet(processor_id: int, after: int = 0) -> bool:
    # The sum keeps the planner from the primary key, by which it would read every later packet.
    return _has_packet(processor_id, f"{_READY} AND p.caller IS NULL AND p.id + 0 > {after:d}")


def steps_with_ready_packets(funnel_id: int) -> set[int]:
    has_ready = _step_has(f"{_READY} AND p.caller IS NULL")
    statement = f"SELECT s.id FROM funnels_processor s WHERE s.funnel_id = %s AND {has_ready}"
    return {step_id for (step_id,) in sql.rows(statement, funnel_id)}


def held_up_steps(funnel_id: int) -> set[int]:
    """Those that have a fault, or packets that are running or ready to."""
    statement = f"""
        SELECT s.id FROM funnels_processor s JOIN funnels_progress g ON g.processor_id = s.id
        WHERE s.funnel_id = %s AND (g.fault <> '' OR {_step_has(_READY)} OR {_step_has("p.state = 'running'")})
    """
    return {step_id for (step_id,) in sql.rows(statement, funnel_id)}


def _step_has(condition: str) -> str:
    """In the index's order and not as EXISTS, for which PostgreSQL might read every packet."""
    packets = f"SELECT 1 FROM funnels_packet p WHERE p.processor_id = s.id AND {condition}"
    return f"({packets} ORDER BY p.permit, p.id LIMIT 1) IS NOT NULL"


def has_waiting_packet(processor_id: int) -> bool:
    return _has_packet(processor_id, "p.state = 'waiting'")


def _has_packet(processor_id: int, condition: str) -> bool:
    return bool(
        sql.rows(f"SELECT 1 FROM funnels_packet p WHERE p.processor_id = %s AND {condition} LIMIT 1", processor_id)
    )


def permissions_in_run(run: Run) -> dict[int, tuple[int, bool]]:
    """The permit of each packet that the run has taken, and whether it is sweeping; by packet id."""
    statement = """
        SELECT p.id, p.permit, p.sweeping FROM funnels_packet p
        WHERE p.processor_id = %s AND p.state = 'running' AND p.run_id = %s
    """
    return {pk: (permit, bool(sweeping)) for pk, permit, sweeping in sql.rows(statement, run.processor_id, run.pk)}
