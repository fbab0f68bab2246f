"""What an incident says, on a page and in its messages."""

from dataclasses import replace
from typing import Any

from django.contrib.auth.models import User
from django.utils.text import Truncator
from django.utils.translation import gettext as _

from funnels.models import Funnel
from reliability.alerts import outbox, people
from reliability.alerts.findings import Wording, address, in_words, link
from reliability.models import Incident


def leading(incident: Incident) -> list[dict[str, Any]]:
    """For each funnel and step, the finding that matters most."""
    found: dict[tuple[int, int | None], dict[str, Any]] = {}
    for stored in incident.findings:
        if stored["rule"] == "unknown":
            found[stored["funnel"], -1] = stored
        else:
            found.setdefault((stored["funnel"], stored["processor"]), stored)
    return list(found.values())


def wordings(incident: Incident) -> list[Wording]:
    """As things stand now. Once its cause is gone, an alert only quotes itself, and asks for nothing."""
    if incident.closed_at:
        quote = _("While it lasted: %(what)s")
    elif incident.ending:
        quote = _("This is no longer seen, and the alert closes after 30 quiet minutes. While it lasted: %(what)s")
    else:
        return _as_found(incident)
    return [replace(line, what=quote % {"what": line.what}, todo="") for line in _as_found(incident)]


def handover_link(reader: User, owner: User) -> str:
    """For a reader who may give a deactivated owner's funnels to someone else."""
    may_hand_over = not owner.is_active and reader.has_perm("funnels.change_funnel")
    return f"{address('hand_over')}?person={owner.pk}" if may_hand_over else ""


def tell(incident: Incident, person: User, *, again: bool = False) -> None:
    """With `again`, they have had a message about it, which asked for something else."""
    with outbox.language_of(person):
        why = (
            _("What has to be done about this alert has changed.") if again else people.why_told(person, incident.owner)
        )
        paragraphs = [_hello(person), why, *map(str, _as_found(incident))]
        handover = handover_link(person, incident.owner)
        if handover:
            paragraphs.append(f"{_('Hand the funnels over')}: {handover}")
        page = address("reliability_incident_change", incident.pk)
        if incident.acknowledged_at:
            paragraphs.append(page)
        else:
            paragraphs.append(_("To say that you are on it, acknowledge the alert: %(link)s") % {"link": page})
        subject = _("Update: %(subject)s") if again else "%(subject)s"
        _post(incident, person, subject, paragraphs)


def tell_of_the_end(incident: Incident, person: User) -> None:
    with outbox.language_of(person):
        if incident.ending == Incident.Ending.DROPPED:
            subject = _("No longer watched: %(subject)s")
            news = _("This may not be mended. Sluice does not watch an archived funnel, or a day over a week ago.")
        else:
            subject, news = _("Resolved: %(subject)s"), _("This is over, and has been quiet for 30 minutes.")
        paragraphs = [
            _hello(person),
            news,
            *map(_queue_now, incident.funnels.order_by("id")),
            _("While it lasted, the alert read:") if incident.findings else "",
            *(f"> {line.funnel}: {line.what}" for line in _as_found(incident)),
            address("reliability_incident_change", incident.pk),
        ]
        _post(incident, person, subject, paragraphs)


def _as_found(incident: Incident) -> list[Wording]:
    return [in_words(stored, incident.quiet_since) for stored in leading(incident)]


def _hello(person: User) -> str:
    return _("Hello, %(name)s.") % {"name": people.name_of(person)}


def _post(incident: Incident, person: User, subject: str, paragraphs: list[str]) -> None:
    lines = _as_found(incident)
    # `forget` may have emptied the findings.
    about = f"{lines[0].funnel}: {lines[0].what.partition(';')[0].removesuffix('.')}" if lines else str(incident)
    text = "\n\n".join(filter(None, paragraphs))
    outbox.post(person, subject % {"subject": Truncator(about).chars(140)}, text, incident=incident)


def _queue_now(funnel: Funnel) -> str:
    count = funnel.entries.open().count()
    if not count:
        return _("%(funnel)s: the queue is empty.") % {"funnel": funnel.name}
    figures = {"funnel": funnel.name, "count": count, "link": link("queue", {"funnel": funnel.pk})}
    return _("%(funnel)s: records still in the queue: %(count)s. %(link)s") % figures
