"""What keeps a released packet from being handled just yet: its step's timing, and the day's budget."""

from collections.abc import Sequence
from datetime import timedelta

from django.utils import timezone

from funnels import tokens
from funnels.models import Processor, Reason
from funnels.parcels import Parcel, Wait
from reliability.calls import Results
from scheduling.engine.job import Job

LONGEST_IN_PLACE = timedelta(seconds=10)


def is_timed(processor: Processor) -> bool:
    return bool(processor.delay or processor.run_at or processor.window)


def is_budgeted(job: Job) -> bool:
    return job.funnel.daily_budget is not None and bool(job.processor.tokens_per_record or job.kind.paid)


def in_time(job: Job, parcels: Sequence[Parcel], results: Results) -> Sequence[Parcel]:
    """Those whose time has come, after one short wait for the whole batch. The others are parked."""
    processor, now = job.processor, timezone.now()
    if not is_timed(processor):
        return parcels
    window, latest, going = processor.window, now, []
    opening = {}
    for parcel in parcels:
        if parcel.rush:
            going.append(parcel)
            continue
        due = max(parcel.created_at + (processor.delay or timedelta()), processor.run_at or now, now)
        if due not in opening:
            opening[due] = window.next_open(due) if window else due
        if (start := opening[due]) - now > LONGEST_IN_PLACE:
            results[parcel.id] = Wait(start, Reason.WINDOW if start > due else Reason.DELAY)
        else:
            latest = max(latest, start)
            going.append(parcel)
    if latest > now:
        job.lease.sleep((latest - now).total_seconds())
    return going


def in_budget(job: Job, parcels: Sequence[Parcel], results: Results) -> Sequence[Parcel]:
    """As many as the day's tokens still pay for. With none left, all are parked until tomorrow."""
    if not parcels or not is_budgeted(job):
        return parcels
    left, tariff = tokens.left_today(job.funnel) or 0, job.processor.tokens_per_record
    if left < max(tariff, 1):
        tomorrow = Wait(tokens.renewal(job.funnel), Reason.BUDGET)
        results.update(dict.fromkeys((parcel.id for parcel in parcels), tomorrow))
        return []
    job.calls.tokens_left = left
    return parcels[: left // tariff] if tariff else parcels
