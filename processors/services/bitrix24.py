import re
from collections.abc import Sequence
from itertools import islice
from typing import Any
from urllib.parse import urlencode, urlsplit

from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from processors import http, paths
from processors.failures import (
    Broken,
    CredentialsRefused,
    Failure,
    Invalid,
    NotFound,
    RateLimited,
    Unavailable,
    unclear_reply,
)
from processors.fields import SecretField
from processors.kinds.shared import batch_calls
from processors.paths import Data
from processors.services.base import AddressField, StoredConnection, WebService
from processors.services.caution import Caution
from processors.services.forms import WebForm
from processors.templates import as_text
from storage.text import dumps

Command = tuple[str, Data]
TYPES = {"lead": 1, "deal": 2, "contact": 3}
WEBHOOK = re.compile(r"(.*/rest/[0-9]+/([^/?#]+))(/[^/?#]*)?")
READS = ("crm.item.list", "crm.item.get", "crm.duplicate.findbycomm")
# Rights differ from record to record, so a refusal of one of these is about that record alone.
ON_ONE_RECORD = ("crm.item.get", "crm.item.update")
MOST_COMMANDS = 50
# The rows in one reply to a list.
PAGE = 50
REFUSALS = ("OVERLOAD_LIMIT", "NO_AUTH_FOUND", "INVALID_CREDENTIALS", "INSUFFICIENT_SCOPE", "ACCESS_DENIED")
FAULTS = ("INTERNAL_SERVER_ERROR", "ERROR_UNEXPECTED_ANSWER")
# A method's running time is counted over this many seconds.
OPERATING_WINDOW = 600


class Forbidden(Invalid):
    """The webhook's user may not read or change this one record."""


class WebhookField(SecretField, AddressField):
    def clean(self, value: Any) -> str:
        if not (address := super().clean(value)):
            return ""
        if not (found := WEBHOOK.fullmatch(address)):
            raise ValidationError(_("Expected an address like https://PORTAL/rest/1/CODE/."))
        # Bitrix24 shows the address with a sample method at its end.
        return found[1]


class Bitrix24Form(WebForm):
    url = WebhookField(
        label=_("Webhook address"), help_text=_("An inbound webhook with the CRM scope: https://PORTAL/rest/1/CODE/")
    )


def channel_values(row: Data, channel: str) -> list[Any]:
    entries = row.get("fm") or []
    return [entry.get("value") for entry in entries if entry.get("typeId") == channel.upper()]


class Bitrix24(WebService):
    name = "bitrix24"
    title = _("Bitrix24")
    help = _("A Bitrix24 portal. Most plans allow 2 calls a second.")
    form = Bitrix24Form

    def __init__(self, connection: StoredConnection) -> None:
        super().__init__(connection)
        # An error page may quote the path alone.
        self.secrets.append(urlsplit(self.config["url"]).path.rpartition("/")[2])

    def failure(self, reply: http.Reply) -> Failure | None:
        content = reply.json()
        if isinstance(content, dict) and "error" in content:
            # A 403 is about the portal's plan, whatever the method.
            method = "" if reply.status == 403 else reply.url.rpartition("/")[2].removesuffix(".json")
            if known := self._known_failure(content, method):
                return known
            if reply.status == 200 and self._said(content):
                return Unavailable(self._said(content), uncertain=True)
        failure = super().failure(reply)
        if isinstance(failure, NotFound):
            return Broken(_("No Bitrix24 webhook is at this address. %(reply)s") % {"reply": failure.message})
        return failure

    def _known_failure(self, error: Data, method: str) -> Failure | None:
        code, message = as_text(error.get("error")).upper(), self._said(error)
        if not code and message.lower().startswith("access denied"):
            # Older methods, such as findbycomm, give no code.
            code = "ACCESS_DENIED"
        if code == "ACCESS_DENIED" and method in ON_ONE_RECORD:
            return Forbidden(_("The webhook's user has no rights to this record. %(reply)s") % {"reply": message})
        if code == "QUERY_LIMIT_EXCEEDED":
            return RateLimited(message)
        if code == "OPERATION_TIME_LIMIT":
            return RateLimited(message, retry_after=OPERATING_WINDOW)
        if code in REFUSALS:
            return CredentialsRefused(message)
        if code in FAULTS:
            return Unavailable(message, uncertain=True)
        return NotFound(message) if code == "NOT_FOUND" else None

    def _said(self, error: Data) -> str:
        texts = [as_text(error[name]) for name in ("error", "error_description") if error.get(name)]
        return self.redact(": ".join(texts))

    def ask(self, method: str, parameters: Data, *, reads: bool = False) -> Any:
        content = self.call("POST", f"{method}.json", json=parameters, reads=reads or method in READS).json()
        if not isinstance(content, dict) or "result" not in content:
            raise unclear_reply()
        return content["result"]

    def batch(self, commands: Sequence[Command]) -> list[Any]:
        """Each command's result, or what kept it from having one. 50 commands at most."""
        # In a batch, Bitrix24 would replace "$result[...]" in a record's text with another record's data.
        if "$result" in dumps(commands).lower():
            return batch_calls.in_turn(lambda command: self.ask(*command), commands)
        return batch_calls.splitting(self._batch, commands)

    def _batch(self, commands: Sequence[Command]) -> list[Any]:
        lines = {f"c{place}": f"{method}?{_query(values)}" for place, (method, values) in enumerate(commands)}
        only_reads = all(method in READS for method, _values in commands)
        content = self.ask("batch", {"halt": 0, "cmd": lines}, reads=only_reads)
        answers = []
        for name, (method, _values) in zip(lines, commands, strict=True):
            # Either may be [] where it is empty.
            error, result = paths.find(content, f"result_error.{name}"), paths.find(content, f"result.{name}")
            if isinstance(error, dict):
                result = self._known_failure(error, method) or Invalid(self._said(error))
            answers.append(unclear_reply() if result is paths.MISSING else result)
        return answers

    def hides_records(self, entity: str) -> bool:
        """Whether some of the newest records are hidden from the webhook's user.

        Lists leave those out in silence. But ids are consecutive, and a read by id tells hidden from deleted.
        """
        of_type = {"entityTypeId": TYPES[entity]}
        listing = self.ask("crm.item.list", {**of_type, "select": ["id"], "order": {"id": "DESC"}, "start": -1})
        if not isinstance(rows := paths.child(listing, "items"), list):
            raise unclear_reply()
        seen = {int(row["id"]) for row in rows}
        highest = max(seen, default=0) + MOST_COMMANDS // 2
        downwards = (number for number in range(highest, 0, -1) if number not in seen)
        answers = self.batch([("crm.item.get", {**of_type, "id": n}) for n in islice(downwards, MOST_COMMANDS)])
        for answer in answers:
            if isinstance(answer, Exception) and not isinstance(answer, Forbidden | NotFound):
                raise answer
        return any(isinstance(answer, Forbidden) for answer in answers)

    def test(self) -> str:
        self.ask("crm.item.list", {"entityTypeId": TYPES["contact"], "select": ["id"], "start": -1})
        if paths.child(self.ask("profile", {}, reads=True), "ADMIN") is not True:
            return Caution(
                _(
                    "Bitrix24 accepted the webhook, but its user is not an administrator. Sluice cannot find or "
                    "update a record that is hidden from that user. Let the user read and change all CRM records."
                )
            )
        return str(_("Bitrix24 accepted the webhook, and lets it read contacts."))


def _query(parameters: Data) -> str:
    """As PHP writes nested values: fields[fm][0][value]=..."""
    leaves = [(path, value) for path, value in paths.leaves(parameters) if not paths.is_blank(value)]
    return urlencode([(path[0] + "".join(f"[{name}]" for name in path[1:]), as_text(value)) for path, value in leaves])
