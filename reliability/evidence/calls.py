"""What each call sent and what came back. It is stored in a transaction that the run makes anyway."""

import logging
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote, unquote_plus, urlsplit

from django.utils import timezone
from django.utils.translation import gettext as _

from funnels.models import Processor, Record
from funnels.parcels import ERRORS_KEPT, Parcel
from processors.contract import Item, Kind, Outcome, Receipt
from processors.failures import Failure
from processors.net import exchanges, headers
from processors.net.exchanges import Exchange
from processors.services.base import WebService, origin
from reliability.evidence import masking
from reliability.evidence.masking import Masker
from reliability.models.evidence import Attempt, Purpose
from storage import bulk
from storage.text import dumps

logger = logging.getLogger(__name__)
T = TypeVar("T")
# Of one try's calls for one purpose: the first, and the last ones.
MOST_CALLS = 8
# A reply to several records speaks of other people too. It is kept only whole, so that `forget` finds them in it.
LONGEST_SHARED = 300
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f]")


class Call(NamedTuple):
    purpose: str
    # The method and the address below the connection's own. Empty if it did not go by HTTP.
    request: str = ""
    sent: str = ""
    status: int | None = None
    reply: str = ""
    remote_id: str = ""
    error: str = ""
    # How many records shared the call. Above one, `sent`, `remote_id` and `error` are this record's own.
    records: int = 1


@dataclass(slots=True)
class Tried:
    parcel: Parcel
    at: datetime
    calls: list[dict[str, Any]] = field(default_factory=list)


class CallLog:
    """One run's calls that are not stored yet."""

    def __init__(self, processor: Processor) -> None:
        self.processor = processor
        self._lock = threading.Lock()
        # By parcel id.
        self._unsaved: dict[int, Tried] = {}
        # Most calls of a run carry the same secrets.
        self._masker = lru_cache(maxsize=4)(Masker)

    @cached_property
    def _step_secrets(self) -> list[str]:
        return list(self.processor.secrets.values())

    def watch(
        self,
        kind: Kind,
        purpose: Purpose,
        parcels: Sequence[Parcel],
        payload_of: Callable[[Parcel], Any] | None,
        call: Callable[[], Sequence[T]],
    ) -> Sequence[T]:
        """Make `call`, which has an answer for each parcel. With no `payload_of`, only HTTP counts as a call."""
        began = timezone.now()
        answers: Sequence[Any] = []
        with exchanges.collected() as made:
            try:
                answers = call()
                return answers
            except Exception as error:
                answers = [error] * len(parcels)
                raise
            finally:
                try:
                    self._note(kind, purpose, began, made, list(zip(parcels, answers, strict=False)), payload_of)
                except Exception:
                    # The call has happened, and must not count as failed for the sake of its log.
                    logger.exception("A call of processor %s could not be logged.", self.processor.pk)

    def _note(
        self,
        kind: Kind,
        purpose: Purpose,
        began: datetime,
        made: list[Exchange],
        answered: list[tuple[Parcel, Any]],
        payload_of: Callable[[Parcel], Any] | None,
    ) -> None:
        service = kind.context.service
        settings = service.config if service else {}
        # Getting a token is the connection's business, and all of it is secret.
        made = [each for each in made if each.url != settings.get("token_url")]
        if not made and (payload_of is None or isinstance(service, WebService)):
            return
        made = made if len(made) <= MOST_CALLS else [made[0], *made[1 - MOST_CALLS :]]
        secrets = [*self._step_secrets, *(service.secrets if service else [])]
        masker = self._masker((*secrets, *(value for each in made for value in masking.credentials(each))))
        is_shared = len(answered) > 1
        over_http = [_told(each, str(settings.get("url", "")), masker, is_shared) for each in made]
        common = {"purpose": purpose.value, **({"records": len(answered)} if is_shared else {})}
        for parcel, answer in answered:
            if not (made or _was_called(answer)):
                continue
            calls = [{**common, **each} for each in over_http or [{}]]
            if payload_of and (is_shared or not made):
                calls[-1]["sent"] = masker.kept(dumps(payload_of(parcel)))
            calls[-1] |= _answer(parcel, answer, masker, with_reply=not made)
            with self._lock:
                self._unsaved.setdefault(parcel.id, Tried(parcel, began)).calls += calls

    def take(self, parcels: Sequence[Parcel]) -> list[Tried]:
        with self._lock:
            return [self._unsaved.pop(parcel.id) for parcel in parcels if parcel.id in self._unsaved]

    def save(self, taken: Sequence[Tried]) -> None:
        """Call it inside a transaction."""
        rows = [(each.parcel.record_id, each.parcel.id, bulk.moment(each.at), dumps(each.calls)) for each in taken]
        bulk.insert(Attempt, ["record_id", "packet_id", "at", "calls"], rows, processor_id=self.processor.pk)
        # A service that keeps asking to wait may be tried for a day.
        persistent = [each.parcel for each in taken if len(each.parcel.errors or []) >= ERRORS_KEPT]
        if persistent:
            _drop_oldest(persistent)


def _drop_oldest(parcels: Sequence[Parcel]) -> None:
    stored = Attempt.objects.filter(record_id__in=bulk.among({parcel.record_id for parcel in parcels}))
    by_packet = defaultdict(list)
    for pk, packet_id in stored.order_by("id").values_list("pk", "packet_id"):
        by_packet[packet_id].append(pk)
    oldest = [pk for parcel in parcels for pk in by_packet[parcel.id][:-ERRORS_KEPT]]
    Attempt.objects.filter(pk__in=bulk.among(oldest)).delete()


def settings_for(processor: Processor, item: Item) -> dict[str, Any]:
    """What a step that reads by other means than HTTP has asked: its settings, as filled in for the record."""
    asked = dict(processor.config)
    for name, setting in asked.items():
        # Not every setting is a template.
        with suppress(Exception):
            asked[name] = item.fill(setting)
    return asked


def _was_called(answer: Any) -> bool:
    return answer.called if isinstance(answer, Failure) else not isinstance(answer, Exception)


def _answer(parcel: Parcel, answer: Any, masker: Masker, *, with_reply: bool) -> dict[str, str]:
    told, reply = {}, None
    if isinstance(answer, Failure):
        told["error"] = answer.message
    elif isinstance(answer, Receipt):
        told["remote_id"], reply = answer.remote_id, answer.reply
    elif isinstance(answer, str):
        told["remote_id"] = answer
    elif isinstance(answer, Outcome) and with_reply:
        reply = {name: value for name, value in (answer.data or {}).items() if parcel.item.data.get(name) != value}
    if with_reply and reply is not None:
        told["reply"] = dumps(reply)
    return {name: masker.kept(text) for name, text in told.items() if text}


def _told(exchange: Exchange, base: str, masker: Masker, is_shared: bool) -> dict[str, Any]:
    address = masker.hide(_address(exchange.url, base))
    address = address.partition("?")[0] if is_shared else address
    told: dict[str, Any] = {"request": masker.kept(f"{exchange.method} {unquote(address)}")}
    if exchange.body and not is_shared:
        sent_type = headers.value_of(exchange.headers, "Content-Type")
        told["sent"] = _body(exchange.body, sent_type, headers.charset(sent_type), masker)
    reply = exchange.reply
    if reply:
        told["status"] = reply.status
    if reply and reply.body and not (is_shared and len(reply.body) > LONGEST_SHARED):
        told["reply"] = _body(reply.body, reply.content_type, reply.charset, masker)
    return told


def _address(url: str, base: str) -> str:
    """Without the connection's own address, which may be a secret. So may the place that a redirect leads to."""
    given, own = urlsplit(url), urlsplit(base)
    if origin(url) != origin(base):
        return f"{given.scheme}://{given.hostname}/…"
    path = given.path.removeprefix(own.path.rstrip("/")) or "/"
    query = given.query.removeprefix(own.query).lstrip("&")
    return f"{path}?{query}" if query else path


def _body(content: bytes, content_type: str, charset: str, masker: Masker) -> str:
    start = content[: masking.READ * 4]
    text = start.decode("utf-8", "replace")
    # JSON is UTF-8 whatever its label says, so the label counts only where UTF-8 does not fit.
    if charset and ("\ufffd" in text[:-1] or "\0" in text):
        with suppress(LookupError, ValueError):
            text = start.decode(charset, "replace")
    media = headers.media_type(content_type)
    if media == "application/x-www-form-urlencoded":
        text = unquote_plus(masker.hide(text[: masking.READ + 1]))
    control = _CONTROL.search(text, 0, masking.LONGEST)
    if not control:
        return masker.kept(text)
    size = _("Not text: %(bytes)d bytes.") % {"bytes": len(content)}
    # A form's fields come before the content of its file.
    return f"{masker.kept(text[: control.start()])}… {size}" if media.startswith("multipart/") else size


def of_record(record: Record) -> dict[int, list[tuple[datetime, Call]]]:
    """By packet id, each with the time at which its try began."""
    found: dict[int, list[tuple[datetime, Call]]] = defaultdict(list)
    for packet_id, at, calls in record.attempts.order_by("id").values_list("packet_id", "at", "calls"):
        found[packet_id] += [(at, Call(**each)) for each in calls]
    return found
