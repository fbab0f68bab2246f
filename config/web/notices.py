"""Shows what `notice` steps have left for the signed-in user, on the next admin page."""

from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from config.web.proxies import Handler
from processors.models import Notice

SHOWN = 5


def middleware(get_response: Handler) -> Handler:
    def show_notices(request: HttpRequest) -> HttpResponse:
        is_page = request.method == "GET" and request.headers.get("Sec-Fetch-Dest", "document") == "document"
        if (
            is_page
            and "X-Fragment" not in request.headers
            and request.path.startswith("/admin/")
            and admin.site.has_permission(request)
        ):
            _show(request)
        return get_response(request)

    return show_notices


def _show(request: HttpRequest) -> None:
    waiting = Notice.objects.filter(user_id=request.user.pk or 0)
    if not (latest := list(waiting.order_by("-id")[:SHOWN])):
        return
    removed, _by_model = waiting.filter(pk__lte=latest[0].pk).delete()
    for notice in reversed(latest):
        messages.add_message(request, messages.DEFAULT_LEVELS[notice.level.upper()], notice.text)
    if removed > len(latest):
        more = _("Earlier notices, not shown: %(count)s. Each is in its record's trace.")
        messages.info(request, more % {"count": removed - len(latest)})
