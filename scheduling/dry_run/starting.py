"""Where a dry run's records come from, and the packets that they start with."""

from collections.abc import Iterator, Sequence

from funnels import admission, identity, parcels
from funnels.models import UNFINISHED, Packet, Processor, Record
from funnels.parcels import Parcel, Wait, item_of
from funnels.transitions import Landing
from processors.contract import Arrival, PollingSource
from processors.paths import Data
from processors.templates import local_time
from processors.values import periods
from reliability.delivery import rate_limits
from reliability.delivery.calls import as_result
from reliability.two_way.reading import watcher_of
from scheduling.dry_run.results import DryRun, Path
from scheduling.dry_run.walking import Inbox, new_parcel, undone
from scheduling.engine import walk


def period_of(sources: Sequence[Processor]) -> Data:
    """The dates that a source with `each` gives its records, and that a typed sample would lack."""
    source = next((each for each in sources if each.config.get("each")), None)
    return periods.describe(source.funnel.day(), source.config["each"]) if source else {}


def begin(result: DryRun, inbox: Inbox, source: Processor, parcel: Parcel, duplicate: bool) -> None:
    path = Path(parcel.item.key, duplicate=duplicate)
    result.paths.append(path)
    inbox[source.pk].append((path, parcel))


def begin_with_own_records(result: DryRun, inbox: Inbox, source: Processor, limit: int) -> None:
    """What the source would read next; if that is nothing, the latest that it brought."""
    arrivals, warning = _read(source, limit, result)
    stored: list[Record | None] = [None] * len(arrivals)
    if not arrivals:
        latest = [packet.record for packet in source.packets.select_related("record").order_by("-id")[:limit]][::-1]
        arrivals, stored = [Arrival(each.body, each.key, each.meta or {}) for each in latest], [*latest]
    if warning and not arrivals:
        result.problems.append(f"{source}: {warning}")
    followed: set[int] = set()
    for record, (parcel, duplicate) in zip(stored, admit(source, arrivals), strict=True):
        record_id = record.pk if record else parcel.record_id
        if record_id in followed or not _begin_where_it_waits(result, inbox, record_id):
            begin(result, inbox, source, parcel, duplicate)
        followed.add(record_id)


def _begin_where_it_waits(result: DryRun, inbox: Inbox, record_id: int) -> bool:
    """A record that is still on its way is no duplicate of itself. False if it is not on its way."""
    unfinished = Packet.objects.filter(record_id=record_id, state__in=UNFINISHED).order_by("id")
    places = dict(unfinished.values_list("pk", "processor_id"))
    waiting = parcels.load(unfinished.filter(pk__in=list(places)))
    if not waiting:
        return False
    path = Path(waiting[0].record_key)
    result.paths.append(path)
    for parcel in waiting:
        inbox[places[parcel.id]].append((path, parcel))
    return True


def _read(source: Processor, limit: int, result: DryRun) -> tuple[list[Arrival], str]:
    """The arrivals, and the source's last warning."""
    arrivals: list[Arrival] = []
    warning = ""
    try:
        kind = rate_limits.build_outside_run(source)
        with local_time(kind.context.zone):
            for page in kind.read(source.progress.position, limit) if isinstance(kind, PollingSource) else []:
                arrivals += page.arrivals
                warning = page.warning or warning
                result.reading_tokens += page.tokens
                if page.problem:
                    result.problems.append(f"{source}: {page.problem}")
                if len(arrivals) >= limit:
                    break
    except Exception as error:
        trouble = as_result(error, source)
        cause = trouble.reason.label if isinstance(trouble, Wait) else trouble.message if trouble else ""
        result.problems.append(f"{source}: {cause}")
    return arrivals[:limit], warning


def admit(source: Processor, arrivals: Sequence[Arrival]) -> Iterator[tuple[Parcel, bool]]:
    """Each arrival's first packet, and whether it is a duplicate. A record that is not stored has a negative id."""
    permit = walk.permit_at(source)
    if not source.pk:
        for arrival in arrivals:
            known = identity.identify(arrival, source.config, source.funnel.zone)
            meta = {**arrival.meta, "problem": known.problem} if known.problem else arrival.meta
            item = item_of(arrival.data, meta, known.key, 1, source.funnel.day().isoformat(), "")
            yield new_parcel(item, permit), False
        return
    with undone(source.funnel):
        admitted = admission.admit(source, arrivals, Landing(), watcher=watcher_of(source))
        records = Record.objects.in_bulk(admitted.record_ids)
    fresh = {parcel.record_id: parcel.item for parcel in admitted.parcels}
    made_up = set(fresh)
    for arrival, record_id in zip(arrivals, admitted.record_ids, strict=True):
        duplicate = record_id not in fresh
        # An echo in a two-way sync repeats no record of this funnel.
        record = records.get(record_id) or Record(0, revision=1, version="", day=source.funnel.day())
        parcel = new_parcel(parcels.item_of_record(record, arrival.data) if duplicate else fresh.pop(record_id), permit)
        if duplicate:
            # Retention may have emptied the record that it repeats.
            key = record.key or identity.identify(arrival, source.config, source.funnel.zone).key
            parcel.item.meta = {**arrival.meta, **parcel.item.meta, "key": key}
        parcel.record_id = -record_id if record_id in made_up else record_id
        yield parcel, duplicate
