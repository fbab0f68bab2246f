"""The daily mail: yesterday's balance, what waits for the reader, and cost."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date, time, timedelta
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Count
from django.template.loader import render_to_string
from django.utils import timezone
from django.utils.translation import gettext as _

from funnels import packets, tokens, trace
from funnels.amounts import as_decimal
from funnels.graph import Graph
from funnels.models import Funnel, Permit, Record, State
from processors import stored_errors, zones
from reliability.accounting import destinations, read_back_problems, reconciliation
from reliability.accounting.reconciliation import LINES, MAIN_OUTCOMES, OTHER_OUTCOMES, OUTCOMES
from reliability.alerts import letters, outbox, people
from reliability.alerts.findings import link
from reliability.models import Incident, Mark
from reliability.two_way import pairs

SENT_AT = time(8)
CAUSES_SHOWN = 3


def send_due() -> None:
    """To each owner once a day, at 08:00 in the zone of their oldest funnel."""
    by_owner = defaultdict(list)
    for funnel in Funnel.objects.filter(archived=False).select_related("owner", "deputy").order_by("id"):
        by_owner[funnel.owner_id].append(funnel)
    for owner_id, funnels in by_owner.items():
        oldest = funnels[0]
        due = zones.instant(oldest.day(), SENT_AT, oldest.zone)
        if not oldest.created_at < due <= timezone.now():
            continue
        mark = f"daily mail:{owner_id}"
        last_sent = Mark.last(mark)
        if last_sent and last_sent >= due:
            continue
        by_reader = defaultdict(list)
        for funnel in funnels:
            for reader in people.readers(funnel):
                by_reader[reader].append(funnel)
        # Composed before the write lock is taken, since a busy day takes seconds to add up.
        mails = [(reader, *_compose(reader, theirs)) for reader, theirs in by_reader.items()]
        with transaction.atomic():
            if Mark.take(mark, due):
                for mail in mails:
                    outbox.post(*mail)


def _compose(reader: User, funnels: list[Funnel]) -> tuple[str, str, str]:
    with outbox.language_of(reader):
        owner = funnels[0].owner
        still_open = Incident.objects.filter(owner=owner, closed_at=None, ending="", funnels__in=funnels).distinct()
        sections = [_section(funnel) for funnel in funnels]
        context = {
            "name": people.name_of(reader),
            "standing_in": people.why_told(reader, owner),
            "hand_over": letters.handover_link(reader, owner),
            "alerts": [line for incident in still_open.order_by("id") for line in letters.wordings(incident)],
            "sections": sections,
        }
        text, html = (render_to_string(f"mail/daily.{form}", context) for form in ("txt", "html"))
        return _subject(sections), text, html


def _subject(sections: list[dict[str, Any]]) -> str:
    """Its figures are all of that day, and add up."""
    balances = [section["balance"] for section in sections]
    counts = {name: sum(each.counts[name] for each in balances) for name in OUTCOMES}
    figures = {**counts, "day": balances[0].day, "arrived": sum(each.arrived for each in balances)}
    parts = [
        _("Sluice daily, %(day)s: %(arrived)s arrived, %(delivered)s delivered, %(queued)s in the queue") % figures
    ]
    for name in OTHER_OUTCOMES:
        if counts[name]:
            parts.append(_("%(count)s %(outcome)s") % {"count": counts[name], "outcome": LINES[name].lower()})
    warning = f". {_('Read-back problems')}" if any(section["read_back"] for section in sections) else ""
    return ", ".join(parts) + warning


def _section(funnel: Funnel) -> dict[str, Any]:
    yesterday = funnel.day() - timedelta(days=1)
    balance = reconciliation.balance(funnel, yesterday)
    causes = list(funnel.entries.open().values("cause").annotate(count=Count("*")).order_by("-count", "cause"))
    steps = funnel.processors.present()
    spent = tokens.spent(funnel, yesterday)
    linked = {"funnel": funnel.pk, "detail": yesterday}
    lines = [(label, count, amount if funnel.amount_field else "") for label, count, amount in _lines(balance)]
    if overwritten := _overwritten(funnel, yesterday):
        lines.append((_("Edits that the other side overwrote, counted as delivered"), overwritten, ""))
    return {
        "funnel": funnel,
        "balance": balance,
        "read_back": read_back_problems.of_day(funnel, yesterday),
        "lines": lines,
        "destinations": [_destination(funnel, figures) for figures in balance.destinations],
        "queued": sum(cause["count"] for cause in causes),
        "causes": [{**each, "cause": stored_errors.translated(each["cause"])} for each in causes[:CAUSES_SHOWN]],
        "held": packets.at(steps, State.WAITING).exclude(permit=Permit.RELEASED).count(),
        "parked": packets.at(steps, State.PARKED).count(),
        "tokens": spent,
        "price": tokens.price(funnel, spent),
        "links": {page: link(page, linked) for page in ("funnel", "queue", "reconciliation")},
    }


def _overwritten(funnel: Funnel, day: date) -> int:
    """No alert or queue entry tells of these, though somebody's edit is gone."""
    if not pairs.opposite_funnels(Graph(funnel)):
        return 0
    return trace.overwritten(Record.objects.filter(funnel=funnel, day=day)).count()


def _destination(funnel: Funnel, figures: destinations.Figures) -> list[tuple[str, int | None, str]]:
    """Its own line, and then those that explain it."""
    lines = [(figures["name"], *destinations.held(figures)), *destinations.explanation(figures)]
    return [(label, count, as_decimal(amount) if funnel.amount_field else "") for label, count, amount in lines]


def _lines(balance: reconciliation.Balance) -> Iterator[tuple[Any, int, str]]:
    """Duplicates stand apart: a source that is polled all day brings the same money again at every slot."""
    counts, amounts = balance.counts, balance.amounts
    yield _("Arrived"), balance.arrived, as_decimal(amounts["received"] - amounts["duplicates"])
    for name in OUTCOMES:
        if counts[name] or amounts[name] or name in MAIN_OUTCOMES:
            yield LINES[name], counts[name], as_decimal(amounts[name])
    if counts["duplicates"]:
        yield _("Duplicates, not counted above"), counts["duplicates"], ""
