"""What a funnel's buttons and the list's actions do. Each reports in messages."""

from collections.abc import Callable, Iterable
from datetime import datetime

from django.contrib import messages
from django.contrib.auth.models import User
from django.http import HttpRequest
from django.utils.translation import gettext as _

from config.admin.base import asking
from funnels.graph import Graph
from funnels.models import Funnel, Processor, Run
from processors.failures import Broken
from scheduling import consequences
from scheduling.actions import funnels as funnel_actions
from scheduling.consequences.actions import Resumption, Start
from scheduling.engine.worker import OnRun

# A sync funnel can make many runs, and messages travel in a cookie or the session.
MOST_RESULTS = 20


def run(request: HttpRequest, user: User, funnel: Funnel, processor: Processor | None, *, onward: bool = False) -> None:
    whole = onward or processor is None
    _start(
        request,
        processor or funnel,
        lambda on_run: funnel_actions.run(funnel, user, processor=processor, whole=whole, on_run=on_run),
    )


def read(request: HttpRequest, user: User, source: Processor) -> None:
    _start(request, source, lambda on_run: [funnel_actions.read(source, user, on_run)])


def _start(request: HttpRequest, what: Funnel | Processor, start: Callable[[OnRun], list[Run]]) -> None:
    ended: list[Run] = []
    try:
        first = start(ended.append)
    except (funnel_actions.Refused, Broken) as refusal:
        messages.error(request, str(refusal))
        return
    if not first:
        messages.warning(request, _("“%(name)s” has no processors to run.") % {"name": what})
    elif not ended:
        messages.success(request, _("“%(name)s” is started.") % {"name": what})
    for each in sorted(ended, key=lambda each: not each.has_problems)[:MOST_RESULTS]:
        lines = [f"“{each.processor}”: {each.get_status_display()}", each.summary, each.error, each.warning]
        messages.add_message(request, _level(each), ". ".join(filter(None, lines)))


def _level(ended: Run) -> int:
    if ended.error:
        return messages.ERROR
    return messages.WARNING if ended.has_problems else messages.SUCCESS


def cancel(request: HttpRequest, user: User, funnel: Funnel, processor: Processor | None) -> None:
    count = funnel_actions.cancel(funnel, user, processor)
    text = _("“%(name)s” is cancelled. Packets that now wait for a person: %(count)s.")
    messages.success(request, text % {"name": processor or funnel, "count": count})


def pause(
    request: HttpRequest, user: User, funnel: Funnel, processor: Processor | None, until: datetime | None = None
) -> None:
    if funnel.archived:
        messages.warning(request, _("“%(name)s” is archived, and stays so.") % {"name": funnel})
        return
    funnel_actions.pause(funnel, user, until)
    messages.success(request, _("“%(name)s” is paused. Webhooks are still stored.") % {"name": funnel})


def archive(request: HttpRequest, user: User, funnel: Funnel, processor: Processor | None) -> None:
    funnel_actions.pause(funnel, user, archive=True)
    messages.success(request, _("“%(name)s” is archived, and takes no webhooks.") % {"name": funnel})


def resume(request: HttpRequest, user: User, funnel: Funnel, processor: Processor | None) -> None:
    funnel_actions.resume(funnel, user)
    messages.success(request, _("“%(name)s” is resumed.") % {"name": funnel})


VERBS: dict[str, Callable[..., None]] = {
    "run": run,
    "cancel": cancel,
    "pause": pause,
    "archive": archive,
    "resume": resume,
}


def for_several(request: HttpRequest, user: User, verb: str, funnels: Iterable[Funnel]) -> None:
    """One question comes first, for all of them: a funnel that has been started cannot be taken back."""
    if verb == "run":
        graphs = [Graph(funnel) for funnel in funnels if not funnel.paused]
        consequences.announce(*(Start(graph, graph.roots, whole=True) for graph in graphs))
    elif verb == "resume":
        consequences.announce(*map(Resumption, funnels))
    for funnel in funnels:
        # More may have come to wait meanwhile, and a second question would start the earlier funnels again.
        with consequences.heard_by(asking.answer_of(request).declined):
            VERBS[verb](request, user, funnel, None)
