"""Funnels, their files, and what a person can do to one."""

from typing import Any

from django.http import HttpRequest
from django.utils import timezone
from django.utils.translation import gettext as _
from ninja import Query, Router, Status
from ninja.errors import HttpError

from config import answers, replay_wording, roles
from config.answers import Json
from config.api import shapes
from config.api.access import allowed, funnel_called, step_called
from config.api.paging import Paging, page
from config.api.shapes import ERRORS
from config.funnel_file import exporting, importing, parsing
from config.roles import OPERATE, SEE_RECORDS
from funnels.models import Funnel, Run
from processors.values import dates
from scheduling import consequences
from scheduling.actions import funnels as funnel_actions
from scheduling.actions import replays
from scheduling.replay import choosing, preview

SEE = "funnels.view_funnel"
FILE_AS_BODY = {"requestBody": {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}}}
router = Router(tags=["Funnels"], by_alias=True)


@router.get("/funnels", response={200: shapes.Page[shapes.FunnelLine], **ERRORS})
def list_funnels(request: HttpRequest, paging: Query[Paging]) -> Json:
    allowed(request, SEE)
    funnels = Funnel.objects.filter(pk__gt=paging.after).select_related("owner").order_by("pk")
    return page(request, paging, map(_line, funnels[: paging.limit + 1]))


def _line(funnel: Funnel) -> Json:
    names = {"slug": funnel.slug, "name": funnel.name, "owner": funnel.owner.get_username()}
    return {"id": funnel.pk, **names, "paused": funnel.paused, "archived": funnel.archived}


@router.get("/funnels/{slug}", response={200: dict[str, Any], **ERRORS})
def export_funnel(request: HttpRequest, slug: str) -> Json:
    """Its funnel file, without secrets."""
    allowed(request, SEE)
    return exporting.document(funnel_called(slug))


@router.put("/funnels/{slug}", response={frozenset({200, 201}): shapes.Imported, **ERRORS}, openapi_extra=FILE_AS_BODY)
def import_funnel(request: HttpRequest, slug: str, force: bool = False) -> Status[Json]:
    """Create or update it from a funnel file, all or nothing. `force` confirms dropping idempotency keys."""
    user = allowed(request, *roles.IMPORT)
    document = parsing.parse(request.body)
    if isinstance(document, dict) and document.setdefault("slug", slug) != slug:
        raise HttpError(400, _("The file's slug is not the one in the address."))
    with consequences.collected() as heard:
        imported = importing.import_document(document, force=force, trust=importing.trust_of(user))
    hooks = {each.name: each.webhook_url for each in imported.funnel.processors.present().taking_posts()}
    warnings = list(dict.fromkeys([*imported.warnings, *(each.report for each in heard)]))
    said = {"slug": imported.funnel.slug, "created": imported.created, "warnings": warnings, "webhooks": hooks}
    return Status(201 if imported.created else 200, said)


@router.get("/funnels/{slug}/status", response={200: shapes.Status, **ERRORS})
def status(request: HttpRequest, slug: str) -> Json:
    allowed(request, SEE)
    return answers.status(funnel_called(slug))


@router.post("/funnels/{slug}/run", response={200: shapes.Started, **ERRORS})
def run(request: HttpRequest, slug: str, asked: shapes.RunAsked | None = None) -> Json:
    """Run the whole funnel, Manual steps too. It answers with the first runs; for a sync funnel, with all of them."""
    user, funnel, asked = allowed(request, OPERATE), funnel_called(slug), asked or shapes.RunAsked()
    step = None if asked.processor is None else step_called(funnel, asked.processor)
    ended: list[Run] = []
    with consequences.collected() as heard:
        first = funnel_actions.run(
            funnel, user, processor=step, whole=not (step or asked.auto_only), on_run=ended.append
        )
    return {"items": [answers.run(each) for each in ended or first], "next": None, **answers.warnings(heard)}


@router.post("/funnels/{slug}/cancel", response={200: shapes.Count, **ERRORS})
def cancel(request: HttpRequest, slug: str, asked: shapes.CancelAsked | None = None) -> Json:
    """It answers with the number of packets that now wait for a person."""
    user, funnel = allowed(request, OPERATE), funnel_called(slug)
    step = step_called(funnel, asked.processor) if asked and asked.processor is not None else None
    return {"count": funnel_actions.cancel(funnel, user, step)}


@router.post("/funnels/{slug}/pause", response={200: shapes.Status, **ERRORS})
def pause(request: HttpRequest, slug: str, asked: shapes.PauseAsked | None = None) -> Json:
    user, funnel, until = allowed(request, OPERATE), funnel_called(slug), None
    if asked and asked.until is not None:
        found = dates.readings(asked.until)
        until = dates.as_moment(found[0], funnel.zone) if len(found) == 1 and found[0].year < 9999 else None
        if until is None or until <= timezone.now():
            raise HttpError(400, _("`until` needs a time in the future, as in 2027-03-01 09:00."))
    if funnel.archived:
        raise HttpError(409, _("“%(name)s” is archived, and stays so.") % {"name": funnel})
    funnel_actions.pause(funnel, user, until)
    return answers.status(funnel)


@router.post("/funnels/{slug}/resume", response={200: shapes.Resumed, **ERRORS})
def resume(request: HttpRequest, slug: str) -> Json:
    user, funnel = allowed(request, OPERATE), funnel_called(slug)
    with consequences.collected() as heard:
        funnel_actions.resume(funnel, user)
    return answers.status(funnel) | answers.warnings(heard)


@router.post("/funnels/{slug}/replay", response={200: shapes.Preview, **ERRORS})
def replay(request: HttpRequest, slug: str, asked: shapes.ReplayAsked) -> Json:
    """It answers with the preview. Unless `dry_run` is set, the workers then do the work."""
    user = allowed(request, OPERATE, SEE_RECORDS)
    funnel = funnel_called(slug)
    reason = asked.reason.strip()
    if not (asked.dry_run or reason):
        raise HttpError(400, _("A replay needs a `reason`. With `dry_run` it does not."))
    step = step_called(funnel, asked.step)
    resend = [step_called(funnel, name) for name in asked.resend]
    try:
        since = choosing.moment(asked.since, step, is_end=False)
        until = choosing.moment(asked.until, step, is_end=True)
    except (ValueError, OverflowError):
        raise HttpError(400, _("`since` and `until` need a day or a time, as in 2027-03-01 09:00.")) from None
    chosen = choosing.Request(step, since, until, asked.keys, asked.search, resend)
    foreseen, started = preview.of(chosen, reason), None
    if foreseen.records and not asked.dry_run:
        started, _is_new = replays.start(chosen, user, reason, foreseen.slices)
    return {**answers.preview(foreseen, started), "warnings": list(replay_wording.warnings(foreseen, funnel))}
