"""`GET /health`."""

from django import db
from django.http import HttpRequest, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from reliability import health as heartbeats


@never_cache
@require_safe
def health(request: HttpRequest) -> JsonResponse:
    try:
        parts = {"database": "ok"} | {each.part: "silent" if each.silent else "ok" for each in heartbeats.heartbeats()}
    except db.Error:
        db.connection.close()
        parts = {"database": "down"}
    response = JsonResponse(parts, status=200 if set(parts.values()) == {"ok"} else 503)
    # A monitor asks every few seconds, and Django would log each 503 as an error.
    response._has_been_logged = True  # type: ignore[attr-defined]
    return response
