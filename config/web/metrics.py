"""The figures behind `GET /metrics`. They are read from the database, so every web process gives the same."""

from collections.abc import Iterable, Iterator
from typing import Any

from django import db
from django.db.models import Count, Min, Sum
from django.utils import timezone
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from funnels.models import DayTotal, Funnel, Packet, Processor, Run, Status
from funnels.models.records import UNFINISHED
from processors.models import Connection
from reliability import health
from reliability.models import Incident, Message, QueueEntry


class Figures(Collector):
    def collect(self) -> Iterable[Metric]:
        try:
            slugs = dict(Funnel.objects.filter(archived=False).values_list("pk", "slug"))
            found = [*_system(), *_totals(slugs), *_backlog(slugs), *_runs(slugs)]
        except db.Error:
            db.connection.close()
            found = []
        return [_gauge("database_up", "1 if the database answers.", "", [(bool(found),)]), *found]


def _gauge(name: str, text: str, labels: str, rows: Iterable[Any], family: Any = GaugeMetricFamily) -> Metric:
    """Each row is its labels and then its value."""
    metric = family(f"sluice_{name}", text, labels=labels.split())
    for *values, number in rows:
        metric.add_metric([str(value) for value in values], float(number))
    return metric


def _system() -> Iterator[Metric]:
    beats = [(each.part, not each.silent) for each in health.heartbeats()]
    yield _gauge("part_up", "1 if the tick, or the workers, were heard lately.", "part", beats)
    yield _gauge("alerts_open", "Open alerts.", "", [(Incident.objects.filter(closed_at=None).count(),)])
    unsent = Message.objects.filter(next_try_at__isnull=False).count()
    yield _gauge("messages_unsent", "Alerts and reports still in the outbox.", "", [(unsent,)])
    states = Connection.objects.values_list("name", "down_since", "refused_since")
    working = [(name, not (down or refused)) for name, down, refused in states]
    yield _gauge("connection_up", "0 if it is not answering, or refuses its credentials.", "connection", working)
    paused = [(slug, bool(at)) for slug, at in Funnel.objects.filter(archived=False).values_list("slug", "paused_at")]
    yield _gauge("funnel_paused", "1 if it is paused.", "funnel", paused)


def _totals(slugs: dict[int, str]) -> Iterator[Metric]:
    sums = DayTotal.objects.values_list("funnel").annotate(Sum("received"), Sum("duplicates"), Sum("tokens"))
    totals = {funnel: rest for funnel, *rest in sums}
    names = {
        "received": "Records received, duplicates included.",
        "duplicates": "Duplicates refused.",
        "tokens": "Model tokens spent.",
    }
    for index, (name, text) in enumerate(names.items()):
        rows = [(slug, totals[pk][index] if pk in totals else 0) for pk, slug in slugs.items()]
        yield _gauge(name, text, "funnel", rows, CounterMetricFamily)


def _backlog(slugs: dict[int, str]) -> Iterator[Metric]:
    steps = list(Processor.objects.present().filter(funnel__in=slugs).values_list("pk", "funnel", "name"))
    # Naming both columns keeps this inside the index, and away from the finished packets.
    unfinished = Packet.objects.filter(processor__in=[step[0] for step in steps], state__in=UNFINISHED)
    counts = _counts(unfinished, "processor", "state")
    rows = [(slugs[at], name, state, counts.get((pk, state), 0)) for pk, at, name in steps for state in UNFINISHED]
    yield _gauge("packets", "Packets on their way.", "funnel processor state", rows)
    entries = _counts(QueueEntry.objects.open(), "funnel")
    opened = [(slug, entries.get((pk,), 0)) for pk, slug in slugs.items()]
    yield _gauge("queue_entries", "Open entries of the unprocessed queue.", "funnel", opened)


def _runs(slugs: dict[int, str]) -> Iterator[Metric]:
    counts = _counts(Run.objects.pending(), "funnel", "status")
    states = (Status.QUEUED, Status.RUNNING)
    rows = [(slug, status, counts.get((pk, status), 0)) for pk, slug in slugs.items() for status in states]
    yield _gauge("runs", "Queued and running runs.", "funnel status", rows)
    oldest = Run.objects.filter(status=Status.QUEUED).aggregate(at=Min("queued_at"))["at"]
    waited = (timezone.now() - oldest).total_seconds() if oldest else 0
    yield _gauge("run_wait_seconds", "How long the oldest queued run has waited.", "", [(waited,)])


def _counts(rows: Any, *columns: str) -> dict[tuple[Any, ...], int]:
    return {row[:-1]: row[-1] for row in rows.order_by().values_list(*columns).annotate(number=Count("*"))}
