"""One incident per owner and cause. A mail opens it, another says when the task changes, and one closes it."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date, timedelta

from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.utils import timezone

from funnels.models import Funnel
from reliability.alerts import letters, outbox, people
from reliability.alerts.findings import Finding, first_watched_day
from reliability.alerts.wording import WORDING, task_of
from reliability.models import Incident
from storage.locks import Lock, locked

QUIET = timedelta(minutes=30)
ESCALATE_AFTER = timedelta(hours=4)
# Before a task is asked for again, or at a further step. It doubles with each mail, for a service that comes and goes.
FIRST_PAUSE = timedelta(minutes=30)
MOST_DOUBLINGS = 5


def update(findings: Iterable[Finding], *, complete: bool = True) -> None:
    """Open, escalate and close incidents. If the findings are not `complete`, nothing is taken to be over."""
    now, by_cause = timezone.now(), defaultdict(list)
    for finding in sorted(findings, key=lambda each: list(WORDING).index(each.rule)):
        if not finding.funnel.archived and now - (finding.seen_at or now) < QUIET:
            by_cause[finding.funnel.owner_id, finding.cause].append(finding)
    with locked(Lock.DUTY):
        known = {(each.owner_id, each.cause): each for each in Incident.objects.filter(closed_at=None)}
        for (owner_id, cause), found in by_cause.items():
            _observe(known.pop((owner_id, cause), Incident(owner_id=owner_id, cause=cause)), found)
        for incident in known.values() if complete else []:
            _wind_down(incident)


def acknowledge(incidents: QuerySet[Incident], user: User) -> int:
    """Someone is on it, so the deputy need not be told."""
    return incidents.filter(acknowledged_at=None).update(acknowledged_at=timezone.now(), acknowledged_by=user)


def _observe(incident: Incident, found: list[Finding]) -> None:
    now = timezone.now()
    moments = [each.seen_at for each in found if each.seen_at]
    still_lasts = len(moments) < len(found)
    if still_lasts:
        incident.quiet_since = None
    elif incident.pk:
        incident.quiet_since = max([*moments, incident.quiet_since or now])
    else:
        incident.quiet_since = max(moments)
    incident.findings, incident.ending = [each.stored() for each in found], ""
    incident.save(update_fields=["quiet_since", "findings", "ending"] if incident.pk else None)
    funnels = {each.funnel for each in found}
    incident.funnels.add(*funnels)

    told = set(incident.told.all())
    tasks = _tasks(incident)
    if not told or _has_news(incident, tasks):
        for person in told:
            if person.is_active:
                letters.tell(incident, person, again=True)
        incident.asked, incident.asked_at = [*incident.asked, tasks], now
        incident.save(update_fields=["asked", "asked_at"])
    for person in _audience(incident, funnels) - told:
        letters.tell(incident, person)
        incident.told.add(person)


def _tasks(incident: Incident) -> list[str]:
    """What a person has to do now, and where, as "task:funnel:step"."""
    findings = [each for each in letters.leading(incident) if task_of(each["rule"])]
    return sorted(f"{task_of(each['rule'])}:{each['funnel']}:{each['processor']}" for each in findings)


def _has_news(incident: Incident, tasks: list[str]) -> bool:
    """A task of a kind that no mail has named is news at once. Any other that the last mail left out, after a pause."""
    named = {task.partition(":")[0] for mail in incident.asked for task in mail}
    if any(task.partition(":")[0] not in named for task in tasks):
        return True
    if not incident.asked_at or set(tasks) <= set(incident.asked[-1]):
        return False
    pause: timedelta = FIRST_PAUSE * 2 ** min(len(incident.asked) - 1, MOST_DOUBLINGS)
    return timezone.now() - incident.asked_at >= pause


def _audience(incident: Incident, funnels: set[Funnel]) -> set[User]:
    is_overdue = incident.acknowledged_at is None and timezone.now() - incident.opened_at >= ESCALATE_AFTER
    audience: set[User] = set()
    for funnel in funnels:
        audience.update(people.readers(funnel))
        audience.update(filter(outbox.chats_of, people.without_address(funnel)))
        if is_overdue:
            audience.update(people.second_line(funnel))
    return audience


def _wind_down(incident: Incident) -> None:
    """No rule has found its cause this time."""
    now = timezone.now()
    incident.quiet_since = incident.quiet_since or now
    incident.ending = incident.ending or _why_unseen(incident)
    if incident.ending != Incident.Ending.QUIET or now - incident.quiet_since >= QUIET:
        incident.closed_at = now
    incident.save(update_fields=["quiet_since", "ending", "closed_at"])
    # After a handover the trouble goes on, in an alert of the new owner's.
    if incident.closed_at and incident.ending != Incident.Ending.HANDED_OVER:
        for person in incident.told.filter(is_active=True):
            letters.tell_of_the_end(incident, person)


def _why_unseen(incident: Incident) -> str:
    """Only trouble that has really stopped may be called resolved."""
    funnels = list(Funnel.objects.filter(pk__in=[each["funnel"] for each in incident.findings]))
    days = [date.fromisoformat(each["detail"]) for each in incident.findings if each["rule"] == "unbalanced"]
    if any(funnel.owner_id != incident.owner_id for funnel in funnels):
        return Incident.Ending.HANDED_OVER
    if any(funnel.archived for funnel in funnels) or any(day < first_watched_day() for day in days):
        return Incident.Ending.DROPPED
    return Incident.Ending.QUIET
