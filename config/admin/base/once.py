"""A form acts once, however often the browser sends it: after a double click, a reload or a lost answer."""

import json
import time
from datetime import timedelta
from typing import Any

from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.utils.translation import gettext as _

from config.models import Submission
from config.web.proxies import Handler

REMEMBERED_FOR = timedelta(days=1)
WAIT_FOR_THE_FIRST_SECONDS = 10
# These answer with a cookie, which the browser gets only from the answer that it waits for.
REPEATABLE = ("login", "logout", "language")


class Middleware:
    def __init__(self, get_response: Handler) -> None:
        self.get_response = get_response

    def __call__(self, request: Any) -> HttpResponse:
        response = self.get_response(request)
        if hasattr(request, "submission"):
            # A form that has acted leads on to another page. One that is shown again has changed nothing.
            leads_to = response.get("Location") or getattr(response, "leads_to", "")
            this = Submission.objects.filter(pk=request.submission.pk)
            if leads_to:
                this.update(leads_to=leads_to)
            else:
                this.delete()
        return response

    def process_view(self, request: Any, *_view: Any) -> HttpResponse | None:
        if not _may_act(request):
            return None
        Submission.objects.filter(sent_at__lt=timezone.now() - REMEMBERED_FOR).delete()
        digest, deadline = _digest(request), time.monotonic() + WAIT_FOR_THE_FIRST_SECONDS
        while time.monotonic() < deadline:
            submission, is_first = Submission.objects.get_or_create(digest=digest)
            if is_first:
                request.submission = submission
                return None
            if submission.leads_to:
                messages.info(request, _("This form had been sent already, so nothing was done a second time."))
                return redirect(submission.leads_to)
            time.sleep(0.1)
        messages.warning(request, _("This form had been sent already, and is still being handled."))
        return redirect("admin:index")


def acted(response: HttpResponse, leads_to: str) -> HttpResponse:
    """For a form that has acted, and answers with a page instead of a redirect."""
    response.leads_to = leads_to  # type: ignore[attr-defined]
    return response


def _may_act(request: Any) -> bool:
    match = request.resolver_match
    if request.method != "POST" or match.app_name != "admin" or match.url_name in REPEATABLE:
        return False
    return admin.site.has_permission(request) and "csrfmiddlewaretoken" in request.POST


def _digest(request: HttpRequest) -> str:
    """Django masks the CSRF token anew for each page that it shows, so the fields also say which page they are from."""
    files = [(name, file.name, file.size) for name, listed in request.FILES.lists() for file in listed]
    sent = json.dumps([request.user.pk, request.get_full_path(), sorted(request.POST.lists()), files])
    return salted_hmac("a submission", sent, algorithm="sha256").hexdigest()
