"""The hourly limit. Paced packets are parked at their source with no due time, and leave oldest first."""

import math
from datetime import UTC, datetime

from django.utils import timezone

from funnels import packets
from funnels.models import Progress, Reason, State
from scheduling.engine.job import Job

HOUR = 3600


def release_share(job: Job) -> None:
    """Let this minute's share go, and note when the next is due. Call this inside the lease's fence."""
    limit, now = job.funnel.hourly_limit, timezone.now().timestamp()
    if not job.processor.polls or not (limit or job.progress.pace_at):
        return
    line = packets.at([job.processor], State.PARKED).filter(reason=Reason.PACING)
    if not limit:
        line.update(state=State.WAITING, reason="")
        job.note_progress(pace_at=None)
        return
    logs = Progress.objects.filter(processor__funnel=job.funnel).values_list("paced", flat=True)
    recent = [(at, count) for log in logs for at, count in log if at > now - HOUR]
    this_minute = sum(count for at, count in recent if at // 60 == now // 60)
    allowed = max(min(math.ceil(limit / 60) - this_minute, limit - sum(count for _at, count in recent)), 0)
    ids = list(line.order_by("permit", "id").values_list("pk", flat=True)[: allowed + 1])
    paced = [entry for entry in job.progress.paced if entry[0] > now - HOUR]
    if going := ids[:allowed]:
        packets.by_id(going).update(state=State.WAITING, reason="")
        paced.append([now, len(going)])
        recent.append((now, len(going)))
    due = (now // 60 + 1) * 60
    if sum(count for _at, count in recent) >= limit:
        due = max(due, min(recent)[0] + HOUR)
    job.note_progress(paced=paced, pace_at=datetime.fromtimestamp(due, UTC) if len(ids) > allowed else None)
