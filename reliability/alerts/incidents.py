"""One incident per owner and cause: one mail opens it, and one closes it."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta

from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.text import Truncator
from django.utils.translation import gettext as _

from funnels.models import Funnel
from reliability.alerts import outbox
from reliability.alerts.findings import WORDING, Finding, Wording, address, in_words, link
from reliability.models import Contact, Incident
from storage.locks import Lock, locked

QUIET = timedelta(minutes=30)
ESCALATE_AFTER = timedelta(hours=4)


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
            incident.quiet_since = incident.quiet_since or now
            if now - incident.quiet_since >= QUIET:
                _close(incident)
            incident.save(update_fields=["quiet_since", "closed_at"])


def acknowledge(incidents: QuerySet[Incident], user: User) -> int:
    """Someone is on it, so the deputy need not be told."""
    return incidents.filter(acknowledged_at=None).update(acknowledged_at=timezone.now(), acknowledged_by=user)


def wordings(incident: Incident) -> list[Wording]:
    """For each funnel and step, what matters most."""
    leading: dict[tuple[int, int | None], dict[str, object]] = {}
    for stored in incident.findings:
        if stored["rule"] == "unknown":
            leading[stored["funnel"], -1] = stored
        else:
            leading.setdefault((stored["funnel"], stored["processor"]), stored)
    return [in_words(stored, incident.quiet_since) for stored in leading.values()]


def responsible(funnel: Funnel) -> User:
    """The owner, or the deputy while the owner is away."""
    contact = Contact.objects.filter(user_id=funnel.owner_id).first()
    away = not funnel.owner.is_active or (contact is not None and contact.is_away(funnel.day()))
    return funnel.deputy if away and funnel.deputy else funnel.owner


def _observe(incident: Incident, found: list[Finding]) -> None:
    now, moments = timezone.now(), [each.seen_at for each in found if each.seen_at]
    if len(moments) < len(found):
        incident.quiet_since = None
    else:
        incident.quiet_since = max([*moments, incident.quiet_since or now] if incident.pk else moments)
    incident.findings = [each.stored() for each in found]
    incident.save(update_fields=["quiet_since", "findings"] if incident.pk else None)
    funnels = {each.funnel for each in found}
    incident.funnels.add(*funnels)
    people = {responsible(funnel) for funnel in funnels}
    if incident.acknowledged_at is None and now - incident.opened_at >= ESCALATE_AFTER:
        people |= {funnel.deputy for funnel in funnels if funnel.deputy}
    for person in people - set(incident.told.all()):
        _tell(incident, person)


def _tell(incident: Incident, person: User) -> None:
    with outbox.language_of(person):
        lines = wordings(incident)
        paragraphs = [_("Hello, %(name)s.") % {"name": outbox.name_of(person)}]
        if person != incident.owner:
            deputy = _("You get this as the deputy of %(owner)s, who is away or has not acknowledged it.")
            paragraphs.append(deputy % {"owner": outbox.name_of(incident.owner)})
        paragraphs += map(str, lines)
        page = address("reliability_incident_change", incident.pk)
        paragraphs.append(_("To say that you are on it, acknowledge the alert: %(link)s") % {"link": page})
        outbox.post(person, _subject(lines[0]), "\n\n".join(paragraphs), incident=incident)
    incident.told.add(person)


def _close(incident: Incident) -> None:
    incident.closed_at = timezone.now()
    for person in incident.told.all():
        with outbox.language_of(person):
            lines = wordings(incident)
            paragraphs = [
                _("Hello, %(name)s.") % {"name": outbox.name_of(person)},
                _("This is over, and has been quiet for 30 minutes."),
                *map(_queue_now, incident.funnels.order_by("id")),
                _("While it lasted, the alert read:"),
                *(f"> {line.funnel}: {line.what}" for line in lines),
                address("reliability_incident_change", incident.pk),
            ]
            subject = _("Resolved: %(subject)s") % {"subject": _subject(lines[0])}
            outbox.post(person, subject, "\n\n".join(paragraphs), incident=incident)


def _queue_now(funnel: Funnel) -> str:
    if not (count := funnel.entries.open().count()):
        return _("%(funnel)s: the queue is empty.") % {"funnel": funnel.name}
    figures = {"funnel": funnel.name, "count": count, "link": link("queue", {"funnel": funnel.pk})}
    return _("%(funnel)s: records still in the queue: %(count)s. %(link)s") % figures


def _subject(line: Wording) -> str:
    return Truncator(f"{line.funnel}: {line.what.partition(';')[0].removesuffix('.')}").chars(140)
