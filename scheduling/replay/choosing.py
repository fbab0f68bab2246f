"""Which records a request means."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from django.db.models import Exists, F, Max, Min, OuterRef, Q, QuerySet
from django.utils.translation import gettext as _

from funnels import identity, replaying
from funnels.graph import Graph
from funnels.models import Packet, Processor, Record
from funnels.queries import DIRECT
from processors import zones
from processors.forms import SettingsError, suggestion
from processors.gathering import Grouping, Joining
from processors.values import dates
from reliability.search import holds
from storage import bulk
from storage.text import digest, dumps, storable

SLICE = 1000


@dataclass
class Request:
    step: Processor
    # When a revision of the record arrived: from `since`, and before `until`.
    since: datetime | None = None
    until: datetime | None = None
    keys: Sequence[str] = ()
    search: str = ""
    resend: Sequence[Processor] = ()
    # No record that came after this one. It is set when the request is first looked at.
    last_id: int = field(default_factory=lambda: Record.objects.aggregate(last=Max("pk"))["last"] or 0)

    def check(self) -> None:
        """Raise SettingsError, placed at the part of the request that is wrong."""
        graph = Graph(self.step.funnel)
        below = graph.with_descendants([self.step])
        if self.since and self.until and self.since >= self.until:
            raise SettingsError(_("The period ends before it begins."), "until")
        for link in graph.links:
            if link.branch == DIRECT and link.child.is_a(Joining) and link.child in below and link.parent not in below:
                problem = _("“%(join)s” needs the whole record with its parts. Replay from “%(split)s”.")
                raise SettingsError(problem % {"join": link.child, "split": link.parent}, "from")
        able = [each.name for each in below if replaying.can_resend(each)]
        for each in self.resend:
            if each.name not in able:
                problem = _(
                    "“%(name)s” is not a step that sends mail, messages or plain requests at or after “%(step)s”."
                ) % {"name": each, "step": self.step}
                raise SettingsError(problem + suggestion(each.name, able), "resend")
        hashes = {Record.hash_of(self.step.funnel_id, storable(key)): key for key in self.keys}
        known = set(Record.objects.filter(key_hash__in=bulk.among(hashes)).values_list("key_hash", flat=True))
        if unknown := [key for key_hash, key in hashes.items() if key_hash not in known]:
            problem = _("%(slug)s has no record with the key “%(key)s”.")
            raise SettingsError(problem % {"slug": self.step.funnel.slug, "key": unknown[0][:80]}, "key")

    def digest(self, reason: str = "") -> str:
        """It changes with the request, and with any edit to the funnel's steps."""
        graph = Graph(self.step.funnel)
        steps = [(each.pk, each.kind, each.mode, each.open_config) for each in graph.processors.values()]
        links = sorted((link.parent_id, link.child_id, link.branch) for link in graph.links)
        asked = [str(self.since), str(self.until), sorted(self.keys), self.search, sorted(e.pk for e in self.resend)]
        return digest(self.step.pk, dumps([asked, steps, links]), reason)


def moment(text: str, step: Processor, *, is_end: bool) -> datetime | None:
    """A day with no time is in the period whole. Raises ValueError."""
    if not text.strip():
        return None
    [found], zone = dates.readings(text), step.funnel.zone
    if isinstance(found, datetime):
        return dates.as_moment(found, zone)
    return zones.midnight(found + timedelta(days=is_end), zone)


def latest_revisions(request: Request) -> Iterator[list[int]]:
    """The id of each chosen record's latest revision, a slice at a time. Emptied records are among them."""
    chosen = _chosen(request)
    ends = chosen.filter(funnel=request.step.funnel).aggregate(first=Min("pk"), last=Max("pk"))
    if not request.keys:
        # Or the planner would go through all of the funnel's records for each slice.
        chosen = chosen.alias(owner=F("funnel_id") + 0).filter(owner=request.step.funnel_id)
    after, last = (ends["first"] or 0) - 1, ends["last"] or -1
    found = _searched(chosen, request.search)
    while rows := dict(found.filter(pk__gt=after, pk__lte=last).order_by("pk").values_list("pk", "key_hash")[:SLICE]):
        after = max(rows)
        revisions = revisions_of(set(rows.values()))
        # A key is dealt with at the last of its revisions that is chosen.
        later = [pk for each in revisions.values() for pk in each if pk > after]
        postponed = set(found.filter(pk__in=bulk.among(later)).values_list("key_hash", flat=True))
        latest = [ids[-1] for key_hash, ids in revisions.items() if key_hash not in postponed]
        yield sorted(pk for pk in latest if pk <= request.last_id)


def revisions_of(key_hashes: set[str]) -> dict[str, list[int]]:
    """By key hash, the ids of its revisions, oldest first."""
    ranked = defaultdict(list)
    rows = Record.objects.filter(key_hash__in=bulk.among(key_hashes)).values_list("key_hash", "version", "pk", "marks")
    for key_hash, version, pk, marks in rows:
        ranked[key_hash].append((identity.rank(version, pk, marks), pk))
    return {key_hash: [pk for _rank, pk in sorted(each)] for key_hash, each in ranked.items()}


def _chosen(request: Request) -> QuerySet[Record]:
    records = Record.objects.filter(pk__lte=request.last_id)
    if request.keys:
        hashes = {Record.hash_of(request.step.funnel_id, storable(key)) for key in request.keys}
        records = records.filter(key_hash__in=bulk.among(hashes))
    elif not any(each.is_a(Grouping) for each in Graph(request.step.funnel).ancestors(request.step)):
        # Closed groups are records only for the steps after them.
        records = records.filter(members=None)
    if request.since:
        records = records.filter(received_at__gte=request.since)
    if request.until:
        records = records.filter(received_at__lt=request.until)
    return records


def _searched(records: QuerySet[Record], text: str) -> QuerySet[Record]:
    if not text.strip():
        return records
    in_steps = Packet.objects.filter(holds(text, "data", "output"), record_id=OuterRef("pk"))
    return records.filter(holds(text, "key", "body") | Q(Exists(in_steps)))
