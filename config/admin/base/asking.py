"""Asking before an edit or an action that has consequences for records, whichever page it came from.

The change is undone, and the question carries the posted form. Agreeing posts that form again to the same view.
"""

import base64
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from cryptography.fernet import Fernet, InvalidToken
from django.contrib import admin, messages
from django.core.files.uploadedfile import SimpleUploadedFile
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.cache import add_never_cache_headers
from django.utils.crypto import salted_hmac
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext as _

from config.web.proxies import Handler
from scheduling import consequences
from scheduling.consequences import Consequence

ANSWER_WITHIN_SECONDS = 3600
FEW_MORE = 10


class MustAsk(Exception):
    """Undoes a change whose consequences the person has not been shown."""

    def __init__(self, found: list[Consequence]) -> None:
        self.found = found


@dataclass
class Answer:
    """What a person has been shown, by key with the records that each releases, and the choices that are ticked."""

    shown: dict[str, int] = field(default_factory=dict)
    ticked: set[str] = field(default_factory=set)

    def __call__(self, found: list[Consequence]) -> set[str]:
        if not all(map(self.covers, found)):
            raise MustAsk(found)
        return self.declined(found)

    def declined(self, found: list[Consequence]) -> set[str]:
        return {each.name for each in found if each.choice and not (each.name in self.ticked and self.covers(each))}

    def covers(self, consequence: Consequence) -> bool:
        if consequence.key not in self.shown:
            return False
        shown = self.shown[consequence.key]
        # In a busy funnel a few more come while the question is read. What is ticked must be what was shown.
        leeway = 0 if consequence.choice else shown // 10 + FEW_MORE
        return consequence.releases <= shown + leeway


def answer_of(request: HttpRequest) -> Answer:
    return getattr(request, "answer", Answer())


class Middleware:
    def __init__(self, get_response: Handler) -> None:
        self.get_response = get_response

    def __call__(self, request: Any) -> HttpResponse:
        if request.method != "POST" or not request.path.startswith(reverse("admin:index")):
            return self.get_response(request)
        request.answer = Answer()
        with consequences.heard_by(request.answer):
            return self.get_response(request)

    def process_view(self, request: Any, *_view: Any) -> HttpResponse | None:
        if not hasattr(request, "answer") or "question" not in request.POST or not request.user.is_staff:
            return None
        try:
            packed = _cipher(request).decrypt(request.POST["question"].encode(), ANSWER_WITHIN_SECONDS)
        except InvalidToken:
            messages.error(request, _("That question is too old, so nothing was changed. Please start again."))
            return redirect("admin:index")
        asked = json.loads(zlib.decompress(packed))
        request.answer.shown, request.answer.ticked = asked["shown"], set(request.POST.getlist("include"))
        # A question that was shown for a GET has no form, and so no token of its own.
        token = request.POST.get("csrfmiddlewaretoken")
        request.POST = QueryDict(asked["form"], mutable=True)
        if token:
            request.POST.setdefault("csrfmiddlewaretoken", token)
        for name, file_name, content in asked["files"]:
            request.FILES.appendlist(name, SimpleUploadedFile(file_name, base64.b64decode(content)))
        return None

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        return page(request, error.found) if isinstance(error, MustAsk) else None


def page(request: HttpRequest, found: Sequence[Consequence], **context: Any) -> HttpResponse:
    """The question. A view may also show it for a GET, before anything is tried."""
    earlier = answer_of(request)
    shown = earlier.shown | {each.key: each.releases for each in found}
    asked = {"shown": shown, "form": request.POST.urlencode(), "files": _files(request)}
    choices: dict[tuple[str, str], list[Consequence]] = {}
    for each in found:
        if each.choice:
            choices.setdefault((each.name, each.choice), []).append(each)
    came_from = request.headers.get("Referer", "")
    is_ours = url_has_allowed_host_and_scheme(came_from, request.get_host())
    defaults = {
        "title": _("This affects records"),
        "intro": _("Nothing has been changed yet. If you go on:"),
        "submit": _("Go on"),
        "back": came_from if is_ours else reverse("admin:index"),
        "certain": [each for each in found if not each.choice],
        "choices": [(name, label, listed) for (name, label), listed in choices.items()],
        "has_grown": any(each.key in earlier.shown and not earlier.covers(each) for each in found),
        "question": _cipher(request).encrypt(zlib.compress(json.dumps(asked).encode())).decode(),
    }
    response = render(request, "admin/base/consequences.html", admin.site.each_context(request) | defaults | context)
    add_never_cache_headers(response)
    return response


def _files(request: HttpRequest) -> list[tuple[str, str | None, str]]:
    packed = []
    for name, files in request.FILES.lists():
        for file in files:
            file.seek(0)
            packed.append((name, file.name, base64.b64encode(file.read()).decode()))
    return packed


def _cipher(request: HttpRequest) -> Fernet:
    """The form may hold typed secrets. It opens only for the same person, at the same address."""
    key = salted_hmac("a question", f"{request.user.pk} {request.get_full_path()}", algorithm="sha256")
    return Fernet(base64.urlsafe_b64encode(key.digest()))
