"""Error pages that say what happened, and lead back. Programs keep Django's bare answers.

They are drawn without the menu or the session, so that they also work while the database is down.
"""

from typing import Any

from django.conf import settings
from django.core.exceptions import DisallowedHost, RequestDataTooBig, TooManyFieldsSent
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext as _
from django.views import csrf, defaults

FOR_PROGRAMS = ("/hooks/", "/api/", "/health", "/metrics", "/static/")


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    if _is_for_programs(request):
        return defaults.bad_request(request, exception)
    if isinstance(exception, DisallowedHost):
        text = _("It answers only at the address in SLUICE_URL. Whoever runs the server can change that setting.")
        home = settings.SLUICE_URL + reverse("admin:index")
        return _page(request, 400, _("Sluice does not answer at this address"), text, home=home)
    if isinstance(exception, (RequestDataTooBig, TooManyFieldsSent)):
        text = _("The form holds too much. Go back, and send less at a time.")
    else:
        text = _("Something in the address or the form is not as Sluice expects. Go back, and try again.")
    return _page(request, 400, _("The request cannot be read"), text)


def forbidden(request: HttpRequest, exception: Exception) -> HttpResponse:
    if _is_for_programs(request):
        return defaults.permission_denied(request, exception)
    text = _("Nothing was changed. If your work needs this, ask an administrator.")
    return _page(request, 403, _("Your role does not allow this"), text)


def stale_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    if _is_for_programs(request):
        return csrf.csrf_failure(request, reason)
    text = _(
        "Nothing was changed. This happens after signing in again in another tab, or if cookies are blocked. "
        "Open the page again, and send the form once more."
    )
    return _page(request, 403, _("The form is out of date"), text)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    if _is_for_programs(request):
        return defaults.page_not_found(request, exception)
    text = _("The address may be mistyped, or what was here has been deleted.")
    return _page(request, 404, _("There is no such page"), text)


def only_by_button(request: HttpRequest, allowed_methods: str) -> HttpResponse:
    """Where signing in leads, if a button was pressed after the session had ended."""
    text = _("Nothing was changed. Open the page that has the button, and press it there.")
    page = _page(request, 405, _("This address works only through its button"), text)
    page["Allow"] = allowed_methods
    return page


def fault(request: HttpRequest) -> HttpResponse:
    if _is_for_programs(request):
        return defaults.server_error(request)
    text = _("Its log has the details. If you were changing something, see whether that was done before you repeat it.")
    return _page(request, 500, _("Sluice has met a fault"), text)


def _is_for_programs(request: HttpRequest) -> bool:
    return request.path_info.startswith(FOR_PROGRAMS)


def _page(request: HttpRequest, status: int, title: str, text: str, **more: Any) -> HttpResponse:
    context = {"status": status, "title": title, "text": text, "home": reverse("admin:index"), "back": _back(request)}
    return HttpResponse(render_to_string("admin/error.html", context | more), status=status)


def _back(request: HttpRequest) -> str:
    """The page that the person came from, if it is one of Sluice's."""
    came_from = request.headers.get("Referer", "")
    try:
        is_ours = url_has_allowed_host_and_scheme(came_from, request.get_host())
    except DisallowedHost:
        return ""
    is_this_page = request.method == "GET" and came_from == request.build_absolute_uri()
    return came_from if is_ours and not is_this_page else ""
