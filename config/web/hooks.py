"""`/hooks/<token>`."""

import logging
import re
from typing import Any

from django import db
from django.http import HttpRequest, HttpResponse, UnreadablePostError
from django.utils.translation import gettext as _
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods

from config.web import bodies, post_meta, posts, senders, throttling
from config.web.proxies import Handler
from funnels.models import Processor
from processors import xml_data
from processors.contract import Arrival
from processors.failures import Broken
from processors.net import signatures
from processors.paths import Data
from reliability.alerts import refused_posts
from scheduling.triggers import intake, replies, sync
from storage.text import dumps

NOTHING_STORED = {"stored": 0, "duplicates": 0}
ROUTE = re.compile(r"^hooks/(?P<token>[^/]+)/?$")
logger = logging.getLogger(__name__)


def middleware(get_response: Handler) -> Handler:
    """A sender has no session, user or messages, so its post skips the middleware that follows."""

    def take_posts(request: HttpRequest) -> HttpResponse:
        found = ROUTE.match(request.path_info[1:])
        return hook(request, found["token"]) if found else get_response(request)

    return take_posts


@csrf_exempt
@require_http_methods(["GET", "HEAD", "POST"])
def hook(request: HttpRequest, token: str) -> HttpResponse:
    try:
        if not (source := intake.source_at(Processor.hook_address(token))):
            return _reply(404, {"error": _("There is no webhook at this address.")})
        if not throttling.allows_post(source.pk):
            refusal = _reply(429, {"error": _("Too many posts. Send it again in a second.")})
            refusal["Retry-After"] = 1
            return refusal
        return _receive(source, request, token) if request.method == "POST" else _answer_check(source, request)
    except bodies.TooLarge as problem:
        return _reply(413, {"error": str(problem)})
    except (bodies.Unreadable, UnreadablePostError) as problem:
        return _reply(400, {"error": str(problem)})
    except (db.Error, Broken) as error:
        logger.error("A post could not be stored: %s", error)
        db.connection.close()
        return _reply(503, {"error": _("It could not be stored. Send it again.")})


def _answer_check(source: Processor, request: HttpRequest) -> HttpResponse:
    """A sender tries the address with GET or HEAD before it posts anything."""
    if request.GET.get("hub.mode") == "subscribe":
        if not senders.is_verify_token(source, request.GET.get("hub.verify_token", "")):
            return _reply(403, {"error": _("The verify token is wrong, or this webhook has none.")})
        return _response(200, request.GET.get("hub.challenge", ""), replies.TEXT)
    if request.GET and request.method == "GET":
        # The query may be a record, and 200 would tell its sender that it was stored.
        refusal = _reply(405, {"error": _("Nothing was stored. Send records by POST.")})
        refusal["Allow"] = "POST"
        return refusal
    return _reply(200, NOTHING_STORED)


def _receive(source: Processor, request: HttpRequest, token: str) -> HttpResponse:
    keep_files = bool(source.config.get("keep_files"))
    sent, body = bodies.read(request, keep_files=keep_files)
    if posts.is_ping(request, body):
        return _reply(200, NOTHING_STORED)
    if not _is_genuine(source, request, sent, body):
        return _reply(401, {"error": _("The signature is wrong, or over five minutes old.")})
    if senders.is_github_ping(source, request):
        return _reply(200, NOTHING_STORED)
    records, listed = posts.records(request, body, keep_files=keep_files)
    if not listed and (challenge := senders.slack_challenge(records[0])):
        return _reply(200, {"challenge": challenge})
    meta = post_meta.of(source, request, token, len(records))
    if not listed and posts.is_xml(request, body, keep_files=keep_files):
        meta |= xml_data.MARK
    arrivals = _arrivals(source, request, records, listed, meta)
    if source.funnel.is_sync and len(arrivals) <= sync.LONGEST_LIST:
        return _work_and_answer(source, arrivals, listed)
    stored = intake.store(source, arrivals)
    return _reply(202 if source.funnel.is_sync else 200, {"stored": stored, "duplicates": len(arrivals) - stored})


def _is_genuine(source: Processor, request: HttpRequest, sent: bytes, unpacked: bytes) -> bool:
    if not source.config.get("signature"):
        return True
    # A sender may sign before packing, or after.
    forms = [sent] if unpacked is sent else [sent, unpacked]
    secret = source.secrets["signing_secret"]
    is_right = any(signatures.is_genuine(source.config, secret, request.headers, body) for body in forms)
    refused_posts.note_signature(source, is_right=is_right)
    return is_right


def _arrivals(source: Processor, request: HttpRequest, records: list[Data], listed: bool, meta: Data) -> list[Arrival]:
    key = (request.headers.get("Idempotency-Key") or request.headers.get("webhook-id") or "").strip().strip('"')
    delivery = key or senders.delivery_id(source, request, {} if listed else records[0])
    arrivals = []
    for index, record in enumerate(records):
        place = f":{index}" if listed else ""
        arrivals.append(Arrival(record, key and key + place, meta, delivery=delivery and delivery + place))
    return arrivals


def _work_and_answer(source: Processor, arrivals: list[Arrival], listed: bool) -> HttpResponse:
    record_ids, reply = sync.receive(source, arrivals).record_ids, source.config.get("reply", "")
    answers = [sync.answer_to(arrival, pk, reply) for arrival, pk in zip(arrivals, record_ids, strict=True)]
    status = max((answer.status for answer in answers), default=200)
    if listed:
        return _response(status, "[" + ",".join(answer.as_json() for answer in answers) + "]\n", replies.JSON)
    if own := answers[0].reply:
        return _response(status, own.text, own.content_type)
    return _reply(status, answers[0].body)


def _reply(status: int, content: Any) -> HttpResponse:
    return _response(status, dumps(content) + "\n", replies.JSON)


def _response(status: int, text: str, content_type: str) -> HttpResponse:
    response = HttpResponse(text, f"{content_type}; charset=utf-8", status)
    # The cause is in the log or in the queue already.
    response._has_been_logged = True  # type: ignore[attr-defined]
    return response
