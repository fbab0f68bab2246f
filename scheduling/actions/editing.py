"""Changing a funnel while it runs. Editing never drops packets or keys unasked."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django.db import transaction
from django.db.models import Max, QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from funnels import direct_links, graph_rules, packets, transitions
from funnels.graph import Graph
from funnels.models import (
    GATHERING,
    UNFINISHED,
    Branch,
    Funnel,
    Link,
    Permit,
    Processor,
    Progress,
    Reason,
    Run,
    State,
    Status,
    Trigger,
)
from funnels.queries import DIRECT
from funnels.windows import Window
from processors import variables
from processors.contract import EventSource
from processors.failures import Broken
from processors.forms import SettingsError
from processors.gathering import Awaiting, Gathering
from processors.models import Connection
from processors.services.forms import WebForm
from scheduling import consequences
from scheduling.consequences.edits import Edit, NewKey, Repointing
from scheduling.engine.gathering import deadlines
from scheduling.engine.requests import Cause
from scheduling.models import Schedule
from scheduling.signals import funnel_edited
from scheduling.triggers import schedules, starts
from storage.locks import Lock, locked

Parents = Sequence[tuple[Processor, str]]
_TIMING = ("delay", "run_at", "window_from", "window_to", "window_days", "window_time_zone", "window_skip_holidays")


class NeedsConfirmation(SettingsError):
    """The change drops idempotency keys. Repeat it with `force`."""


@contextmanager
def editing(funnel: Funnel) -> Iterator[None]:
    """Make changes to the graph all or nothing. Raises SettingsError if it ends up breaking a rule."""
    with transaction.atomic(), locked(Lock.FUNNEL, funnel.pk), _announced(funnel):
        graph = Graph(funnel)
        manual_before, windows_before = graph.manual_steps_below(), _windows_waited_for(graph)
        yield
        graph = Graph(funnel)
        if direct_links.update(graph):
            graph = Graph(funnel)
        graph_rules.check(graph)
        _end_sweeps_above_new_manual_steps(graph, manual_before)
        for step, windows in _windows_waited_for(graph).items():
            if windows != windows_before.get(step, []):
                _look_again([step], Reason.EVENT)
        funnel_edited.send(Funnel, funnel_id=funnel.pk)


@contextmanager
def _announced(funnel: Funnel) -> Iterator[None]:
    with consequences.together():
        edit = Edit(funnel.pk) if funnel.pk and consequences.is_heard() else None
        yield
        if edit:
            consequences.announce(edit)


def save_funnel(funnel: Funnel) -> None:
    with transaction.atomic(), locked(Lock.FUNNEL, funnel.pk or 0), _announced(funnel):
        stored = Funnel.objects.filter(pk=funnel.pk).first()
        if stored:
            funnel.paused_at, funnel.paused_until = stored.paused_at, stored.paused_until
            funnel.archived = stored.archived
        funnel.save()
        funnel_edited.send(Funnel, funnel_id=funnel.pk)
        if not stored:
            return
        processors = list(funnel.processors.present())
        if stored.daily_budget != funnel.daily_budget:
            _look_again(processors, Reason.BUDGET)
        if stored.hourly_limit != funnel.hourly_limit:
            Progress.objects.filter(processor__funnel=funnel).exclude(pace_at=None).update(pace_at=timezone.now())
        if (stored.time_zone, stored.calendar) != (funnel.time_zone, funnel.calendar):
            _look_again(processors, Reason.WINDOW, Reason.GROUP)
            _look_again([step for step, windows in _windows_waited_for(Graph(funnel)).items() if windows], Reason.EVENT)
            _plan_again(stored, funnel)


def _plan_again(before: Funnel, after: Funnel) -> None:
    """Work out the next slot anew, if the schedule goes by what has changed."""
    if not (schedule := Schedule.objects.filter(funnel=after).first()):
        return
    schedule.funnel = before
    timetable = schedule.timetable
    schedule.funnel = after
    if schedule.timetable != timetable:
        schedules.save(schedule, before=timetable)


def save_processor(processor: Processor, config: dict[str, Any] | None = None) -> list[str]:
    """Store `processor`, with `config` as its kind's form cleaned it. Call this inside `editing`.

    Returns what the person should be warned of.
    """
    stored = Processor.objects.filter(pk=processor.pk).first()
    if config is not None:
        if missing := variables.missing_from(config):
            problem = _("This installation has no value for: %(names)s. Add it under Values, or with `vars set`.")
            raise SettingsError(problem % {"names": ", ".join(f"meta.vars.{name}" for name in missing)})
        config = processor.kind_class.on_save(config)
        processor.configure(config)
        processor.listens_to = _address(processor, config)
    if stored is None:
        processor.order = processor.order or _last_order(processor.funnel) + 1
        processor.save()
        Progress.objects.create(processor=processor)
        return []
    processor.earlier_keys = stored.earlier_keys
    warnings = _change_key(stored, processor)
    consequences.announce(*(NewKey(processor, each) for each in warnings))
    processor.save()
    _carry_over(stored, processor)
    return warnings


def _change_key(before: Processor, after: Processor) -> list[str]:
    """Keys that have been given out do not change with the template that made them."""
    old, new = before.config.get("key", ""), after.config.get("key", "")
    if old == new:
        return []
    if before.is_source and after.is_source and before.funnel.totals.filter(received__gt=0).exists():
        after.earlier_keys = [*(each for each in before.earlier_keys if each not in (old, new)), old]
        warning = _(
            "The key of “%(name)s” has changed. A record that comes again unchanged is still a duplicate. One that "
            "has changed gets a new key, so a receiver will hold it a second time."
        )
    elif before.keys.exists() or before.part_lists.exists():
        warning = _(
            "The key of “%(name)s” has changed. A receiver that holds a record under its old key will get it a "
            "second time when that record changes."
        )
    else:
        return []
    return [warning % {"name": after.name}]


def set_parents(processor: Processor, parents: Parents | None) -> None:
    """With None, a step hangs under the previous processor. Call this inside `editing`."""
    if parents is None:
        earlier = processor.funnel.processors.present().filter(order__lt=processor.order).last()
        parents = [(earlier, Branch.NEXT)] if earlier and not processor.is_source else []
    missing = dict.fromkeys((parent.pk, str(branch)) for parent, branch in parents)
    for link in processor.parent_links.exclude(branch=DIRECT):
        if (link.parent_id, link.branch) in missing:
            del missing[link.parent_id, link.branch]
        else:
            link.delete()
    Link.objects.bulk_create(Link(parent_id=pk, child=processor, branch=branch) for pk, branch in missing)


def remove_processor(processor: Processor, *, force: bool = False, move_to: Processor | None = None) -> None:
    """Its history stays readable. Call this inside `editing`, and give its children new parents."""
    if processor.runs.live().exists() or packets.at([processor], State.RUNNING).exists():
        raise SettingsError(_("It is running. Cancel it, or wait, before removing it."), processor.name)
    unfinished = packets.at([processor], *UNFINISHED, State.QUEUED)
    if move_to:
        processor.entries.open().update(processor=move_to)
        transitions.move_to(unfinished, move_to)
    elif count := unfinished.count():
        problem = _("It cannot be removed while it holds unfinished packets (%(count)s). Move or dismiss them first.")
        raise SettingsError(problem % {"count": count}, processor.name)
    if not force and (count := processor.keys.count()):
        problem = _("Removing it drops its idempotency keys (%(count)s), so a new step could send the same again.")
        raise NeedsConfirmation(problem % {"count": count}, processor.name)
    processor.runs.filter(status=Status.QUEUED).delete()
    (processor.parent_links.all() | processor.child_links.all()).delete()
    Progress.objects.filter(pk=processor.pk).update(retry_at=None, pace_at=None, fault="")
    processor.removed_at, processor.connection = timezone.now(), None
    processor.listens_to = processor.sealed_secrets = ""
    processor.save()


def save_connection(connection: Connection, config: dict[str, Any], *, by: Funnel | None = None) -> None:
    """Saving also restarts the steps that its credentials had stopped. `by` is the funnel whose file saves it."""
    with transaction.atomic():
        stored = Connection.objects.filter(pk=connection.pk).first()
        connection.configure(config)
        if stored is None:
            connection.calls_per_second = connection.calls_per_second or connection.service_class.usual_calls_per_second
            connection.save()
            return
        connection.refused_since = None
        is_other_account = not _is_same_account(stored, connection)
        # On the connection's own page, new credentials are the usual repair, and need no question.
        if is_other_account and (by or _has_moved(stored, connection)):
            consequences.announce(Repointing(connection, by))
        connection.generation = stored.generation + is_other_account
        connection.save(
            update_fields=["name", "config", "sealed_secrets", "calls_per_second", "refused_since", "generation"]
        )
        _try_again(Progress.objects.filter(processor__connection=connection))


def _has_moved(before: Connection, after: Connection) -> bool:
    return any(
        before.typed_config.get(name) != after.typed_config.get(name) for name in after.service_class.address_fields
    )


def _is_same_account(before: Connection, after: Connection) -> bool:
    """Any setting may be the one that picks the account, such as a user name or a scope. The route does not."""

    def account(connection: Connection) -> dict[str, Any]:
        settings = {**connection.config, **connection.secrets}
        return {name: value for name, value in settings.items() if name not in WebForm.base_fields}

    try:
        return account(before) == account(after)
    except Broken:
        # The key that sealed the old secrets is lost.
        return False


def _carry_over(before: Processor, after: Processor) -> None:
    """Bring the packets that are already there into line with an edit."""
    progress = Progress.objects.filter(pk=after.pk)
    if before.kind != after.kind:
        direct_links.check_kind_change(before)
        progress.update(position={}, reading="", cancelled_unit="")
    if any(getattr(before, name) != getattr(after, name) for name in _TIMING):
        _look_again([after], Reason.DELAY, Reason.WINDOW, Reason.HOURLY)
    if before.name != after.name:
        direct_links.follow_rename(after, before.name)
    if before.is_a(Gathering) and (before.kind, before.config) != (after.kind, after.config):
        _look_again([after], *GATHERING)
    if before.hourly_limit != after.hourly_limit:
        _look_again([after], Reason.HOURLY)
    present = packets.at([after], *UNFINISHED, State.QUEUED)
    if before.is_auto and not after.is_auto:
        transitions.withdraw(present, Permit.HELD)
    elif after.is_auto and not before.is_auto:
        transitions.lift_hold(present)
        starts.with_input([after], Cause(Trigger.APPROVAL))
    _try_again(progress)


def _end_sweeps_above_new_manual_steps(graph: Graph, manual_before: dict[int, set[int]]) -> None:
    """A whole-funnel run passes the Manual steps that were there when a person started it, and no later ones."""
    manual_now = graph.manual_steps_below()
    above = [graph.processors[pk] for pk, below in manual_now.items() if below - manual_before.get(pk, set())]
    if above:
        transitions.end_sweep(packets.at(above, *UNFINISHED))
        Run.objects.filter(processor__in=above, status__in=[Status.QUEUED, Status.RUNNING]).update(sweeps=False)


def _windows_waited_for(graph: Graph) -> dict[Processor, list[Window]]:
    """For each step that waits for events, the windows on which its deadlines depend."""
    return {step: deadlines.windows_on_no(graph, step) for step in graph.processors.values() if step.is_a(Awaiting)}


def _try_again(progress: QuerySet[Progress]) -> None:
    """Processors that could not work get a run within a second, if they have anything to do."""
    progress.exclude(fault="").exclude(retry_at=None).update(retry_at=timezone.now())


def _look_again(processors: Sequence[Processor], *reasons: Reason) -> None:
    """Parked packets come due, and their next run parks them by the new settings."""
    transitions.make_due(packets.at(processors, State.PARKED).filter(reason__in=reasons))


def _address(processor: Processor, config: dict[str, Any]) -> str:
    kind = processor.kind_class
    address = kind.listens_to(config) if issubclass(kind, EventSource) else ""
    if kind.takes_posts and Processor.objects.filter(listens_to=address).exclude(pk=processor.pk).exists():
        raise SettingsError(_("Another webhook already has this token."), "token")
    return address


def _last_order(funnel: Funnel) -> int:
    return int(funnel.processors.aggregate(last=Max("order"))["last"] or 0)
