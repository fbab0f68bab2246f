"""The minute tick. It is safe to run twice at once."""

import logging
from functools import partial

from django.conf import settings
from django.utils import timezone

from funnels.models import Funnel
from processors import http, zones
from processors.failures import Failure
from reliability import health
from reliability.accounting import large_days, read_back, reconciliation
from reliability.alerts import daily, incidents, outbox, rules
from reliability.alerts.findings import Finding
from reliability.models import Mark
from scheduling.actions import packets as packet_actions
from scheduling.engine import worker
from scheduling.periodic import clock, housekeeping, silence
from scheduling.periodic.every_second import do_each, for_each, pulse

logger = logging.getLogger(__name__)


def tick(*, drain: bool = False) -> None:
    """With `drain`, also do all the work that is due, here, before the alerts are judged."""
    # Before the mark is touched: after an upgrade, it is all that says when Sluice last ran.
    do_each(clock.watch)
    Mark.touch("tick")
    move_records(drain=drain)
    do_each(_store_reports, _raise_alerts, daily.send_due, outbox.flush, _ping, housekeeping.prune_daily)


def move_records(*, drain: bool) -> None:
    """The part of the tick that acts on packets."""
    _start_work()
    while drain and worker.drain():
        _start_work()
    if drain:
        Mark.touch("tick")
        Mark.touch("workers")
    do_each(partial(read_back.check_due, all_of_it=drain))


def _start_work() -> None:
    pulse()
    recovering = Funnel.objects.filter(auto_reprocess=True, paused_at=None, entries__status="open").distinct()
    for_each(recovering, packet_actions.reprocess_after_outages)


def _store_reports() -> None:
    done = dict(Mark.objects.filter(name__startswith="reports:").values_list("name", "at"))

    def store(funnel: Funnel) -> None:
        mark, midnight = f"reports:{funnel.pk}", zones.midnight(funnel.day(), funnel.zone)
        if done.get(mark, funnel.created_at) < midnight:
            reconciliation.store_past_days(funnel)
            Mark.touch(mark)

    for_each(Funnel.objects.all(), store)
    for_each(large_days.overdue(), lambda funnel: reconciliation.store(funnel, funnel.day()))


def _raise_alerts() -> None:
    every_rule = [*rules.RULES, *silence.RULES, health.stalled, clock.set_back]
    answers: list[list[Finding]] = []
    for_each(every_rule, lambda rule: answers.append(list(rule())))
    incidents.update([finding for found in answers for finding in found], complete=len(answers) == len(every_rule))


def _ping() -> None:
    if not settings.SLUICE_HEARTBEAT_URL:
        return
    try:
        status = http.request("GET", settings.SLUICE_HEARTBEAT_URL, {}).status
        problem = f"HTTP {status}" if status >= 300 else ""
    except Failure as failure:
        problem = failure.message
    if problem:
        logger.warning("The heartbeat of %s did not arrive: %s", timezone.now(), problem)
