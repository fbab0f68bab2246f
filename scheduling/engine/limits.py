"""What keeps a released packet from being handled just yet: timing, the day's budget, and hourly limits.

A funnel's hourly limit paces what its polling sources bring: those packets are parked at the source with no due
time, and leave oldest first. A step may have a limit of its own.
"""

import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from django.utils import timezone

from funnels import packets, tokens, transitions
from funnels.models import Progress, Reason, State
from funnels.parcels import Parcel, Wait
from reliability.delivery.calls import Results
from reliability.delivery.rate_limits import LONGEST_WAIT_IN_PLACE
from scheduling.engine import walk
from scheduling.engine.job import Job

HOUR = 3600


def in_time(job: Job, parcels: Sequence[Parcel], results: Results) -> Sequence[Parcel]:
    """Those whose time has come, after one short wait for the whole batch. The others are parked."""
    if not walk.is_timed(job.processor):
        return parcels
    now = timezone.now()
    timing = walk.Timing(job.processor, now)
    latest, going = now, []
    for parcel in parcels:
        wait = timing.wait_for(parcel)
        if wait and wait.until - now > LONGEST_WAIT_IN_PLACE:
            results[parcel.id] = wait
        else:
            latest = max(latest, wait.until) if wait else latest
            going.append(parcel)
    if latest > now:
        job.lease.idle((latest - now).total_seconds())
    return going


def in_budget(job: Job, parcels: Sequence[Parcel], results: Results) -> Sequence[Parcel]:
    """As many as the day's tokens still pay for. With none left, all are parked until tomorrow."""
    if not parcels or not walk.is_budgeted(job.processor):
        return parcels
    left = tokens.left_today(job.funnel) or 0
    count = walk.affordable(job.processor, left, len(parcels))
    if not count:
        tomorrow = Wait(tokens.renewal(job.funnel), Reason.BUDGET)
        results.update(dict.fromkeys((parcel.id for parcel in parcels), tomorrow))
        return []
    job.calls.tokens_left = left
    return parcels[:count]


def release_share(job: Job) -> None:
    """Let this minute's share leave a source, and note when the next is due. Call this inside the lease's fence."""
    limit = job.funnel.hourly_limit if job.processor.is_paced else None
    if not (limit or job.progress.pace_at):
        return
    # This run's own reading, or a person, may have set it since the claim.
    job.progress.refresh_from_db(fields=["pace_at"])
    line = packets.at([job.processor], State.PARKED).filter(reason=Reason.PACING)
    if not limit:
        transitions.wake(line)
        job.note_progress(pace_at=None)
        return
    ids = list(line.order_by("permit", "id").values_list("pk", flat=True)[: _share(limit) + 1])
    sources = Progress.objects.filter(processor__funnel=job.funnel, processor__parent_links=None)
    by_others = [entry for progress in sources.exclude(pk=job.processor.pk) for entry in progress.paced]
    granted, due = _grant(job, len(ids), limit, by_others)
    transitions.wake(packets.by_id(ids[:granted]))
    job.note_progress(pace_at=due if len(ids) > granted else None)


def in_pace(job: Job, parcels: Sequence[Parcel], results: Results) -> Sequence[Parcel]:
    """As many as the step's own limit allows now. The others are parked until their earliest turn."""
    if not parcels or not (limit := job.processor.hourly_limit):
        return parcels
    paced = [parcel for parcel in parcels if not parcel.rush]
    with job.lease.fenced():
        # A parallel run may have taken some of the share.
        job.progress.refresh_from_db(fields=["paced"])
        granted, due = _grant(job, len(paced), limit, [])
    for place, parcel in enumerate(paced[granted:]):
        hours, rest = divmod(place, limit)
        results[parcel.id] = Wait(due + timedelta(hours=hours, minutes=rest // _share(limit)), Reason.HOURLY)
    return [parcel for parcel in parcels if parcel.id not in results]


def _share(limit: int) -> int:
    """A minute's share of an hourly limit."""
    return math.ceil(limit / 60)


def _grant(job: Job, wanted: int, limit: int, by_others: list[list[float]]) -> tuple[int, datetime]:
    """How many of `wanted` may go now, which is then logged; and when more may."""
    now = timezone.now().timestamp()
    own = [entry for entry in job.progress.paced if entry[0] > now - HOUR]
    recent = own + [entry for entry in by_others if entry[0] > now - HOUR]
    this_hour = int(sum(count for _at, count in recent))
    this_minute = int(sum(count for at, count in recent if at // 60 == now // 60))
    granted = max(min(wanted, _share(limit) - this_minute, limit - this_hour), 0)
    job.note_progress(paced=[*own, [now, granted]] if granted else own)
    due = (now // 60 + 1) * 60
    if this_hour + granted >= limit:
        due = max(due, min((at for at, _count in recent), default=now) + HOUR)
    return granted, datetime.fromtimestamp(due, UTC)
