"""The API's routes, and its errors. Each error is JSON that names the cause."""

import logging
from typing import Any

from django import db
from django.core.exceptions import RequestDataTooBig
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import path
from django.utils.translation import gettext as _
from ninja import NinjaAPI
from ninja.errors import AuthenticationError, HttpError, ValidationError
from ninja.parser import Parser
from ninja.renderers import BaseRenderer

from config import VERSION, urls
from config.api import access, funnels, queue, records, strictness
from processors.failures import Failure
from processors.forms import SettingsError
from scheduling.actions.editing import NeedsConfirmation
from scheduling.actions.funnels import Refused
from storage.text import dumps, parse

logger = logging.getLogger(__name__)


class _Parser(Parser):
    def parse_body(self, request: HttpRequest) -> Any:
        # As a webhook's is, so that a long number in a correction is not rounded.
        return parse(request.body)


class _Renderer(BaseRenderer):
    media_type = "application/json"

    def render(self, request: HttpRequest, data: Any, *, response_status: int) -> str:
        return dumps(data)


api = NinjaAPI(
    title="Sluice",
    version=VERSION,
    urls_namespace="api",
    docs_url=None,
    auth=access.Bearer(),
    parser=_Parser(),
    renderer=_Renderer(),
)
api.add_decorator(strictness.refusing_unread)
for router in (funnels.router, records.router, queue.router):
    api.add_router("", router)


def error(status: int, cause: object) -> HttpResponse:
    return JsonResponse(
        {"error": str(cause)}, status=status, headers={"WWW-Authenticate": "Bearer"} if status == 401 else {}
    )


def _answer(request: HttpRequest, problem: Any) -> HttpResponse:
    match problem:
        case AuthenticationError():
            return error(401, _("Send an API token, as in `Authorization: Bearer TOKEN`."))
        case HttpError() if isinstance(problem.__cause__, RequestDataTooBig):
            return error(413, _("The body is over 10 MB."))
        case HttpError() if problem.__cause__:
            return error(400, _("The body is not JSON: %(cause)s") % {"cause": problem.__cause__})
        case HttpError():
            return error(problem.status_code, problem.message)
        case ValidationError():
            return error(400, " ".join(f"{_place(each['loc'])}: {each['msg']}." for each in problem.errors[:5]))
        case RequestDataTooBig():
            return error(413, _("The body is over 10 MB."))
        case NeedsConfirmation() | Refused() | Failure():
            return error(409, problem)
        case SettingsError():
            return error(400, problem)
    logger.warning("The API could not reach the database: %s", type(problem).__name__)
    return error(503, _("The database is not available. Try again."))


def _place(location: Any) -> str:
    """Without the name of the argument that holds the body."""
    names = location[2:] if location[0] == "body" else location[1:]
    return ".".join(map(str, names)) or str(location[0])


_KNOWN = [AuthenticationError, HttpError, ValidationError, RequestDataTooBig, SettingsError, Refused, Failure]
for kind in [*_KNOWN, db.OperationalError, db.InterfaceError]:
    api.add_exception_handler(kind, _answer)


def handler400(request: HttpRequest, exception: Exception) -> HttpResponse:
    return error(400, _("The request cannot be read."))


def handler404(request: HttpRequest, exception: Exception) -> HttpResponse:
    return error(404, _("There is no such address. /api/v1/openapi.json lists them."))


def handler500(request: HttpRequest) -> HttpResponse:
    return error(500, _("Sluice has met a fault of its own. Its log has the details."))


# With the site's own, since a step that runs within a request may link to the admin.
urlpatterns = [path("api/v1/", api.urls), *urls.urlpatterns]
