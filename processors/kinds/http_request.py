from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import unquote, urlsplit

from django import forms
from django.utils.translation import gettext_lazy as _

from processors import kept_files, paths, summaries
from processors.contract import Context, Item, Outcome, Receipt, Send
from processors.failures import Broken, Failure, Invalid
from processors.fields import ConnectionField, MappingField, PathField
from processors.http import Reply
from processors.kinds.shared import http_calls, success
from processors.net import headers
from processors.sends import SendForm
from processors.services.forms import HeadersField
from processors.services.http import Http
from processors.templates import as_text
from storage.text import dumps, parse

METHODS = ("POST", "GET", "PUT", "PATCH", "DELETE")
# Where a reply to a part may hold an answer for each record.
RESULT_LISTS = ("results", "items", "data", "records")
# In a receipt, the reply as a kept file. What `save_as` gets is then under "content".
FILE = "kept file"
_BINARY_TYPES = ("application/pdf", "application/zip", "image/", "audio/", "video/")


class HttpRequestForm(SendForm, http_calls.BodyForm):
    field_order = [
        *("connection", "method", "path", "format", "body", "body_template", "headers", "success_when", "save_as"),
        *("save_file_as", "reads", "part_size"),
    ]

    connection = ConnectionField("http")
    method = forms.ChoiceField(label=_("Method"), initial="POST", choices=[(name, name) for name in METHODS])
    path = PathField(label=_("Path"), required=False, help_text=_("Added to the connection's address."))
    body = MappingField(label=_("Body"), required=False, nested=True, help_text=_("The whole record if empty."))
    headers = HeadersField()
    success_when = success.SuccessField()
    save_as = forms.CharField(label=_("Save the reply as"), required=False, help_text=_("A field's name."))
    save_file_as = forms.CharField(
        label=_("Save the reply as a file in"), required=False, help_text=_("A field's name. Up to 25 MB.")
    )
    reads = forms.BooleanField(
        label=_("Only reads"),
        required=False,
        help_text=_("The call changes nothing, as a search does, so it is simply retried. Always so for GET."),
    )
    part_size = forms.IntegerField(
        label=_("Records in one call"),
        initial=1,
        min_value=1,
        max_value=500,
        help_text=_("Above one, the body is a list of records."),
    )

    def clean(self) -> dict[str, Any]:
        values = self.cleaned_data
        shares_calls = values.get("part_size", 1) > 1
        if shares_calls and "{" in as_text([values.get("path"), *values.get("headers", {}).values()]):
            self.add_error("part_size", _("Records can share a call only if the path and headers are fixed."))
        elif shares_calls and self.chosen_format() != "json":
            self.add_error("part_size", _("Records can share a call only in JSON."))
        if values.get("save_as") and values["save_as"] == values.get("save_file_as"):
            self.add_error("save_file_as", _("It must differ from save_as."))
        if values.get("method") != "GET":
            self.check_body()
        elif values.get("body_template"):
            self.add_error("body_template", _("A GET has no body."))
        return values


class _Payload(dict[str, Any]):
    """Tries and previews show it, so its path and headers have `<secret>` for keys. `real` has those that are sent."""

    real: dict[str, Any]


class HttpRequest(Send):
    name = "http_request"
    title = _("HTTP request")
    help = _("Sends each record to a service, once. With GET, it fetches data for the record instead.")
    form = HttpRequestForm
    context: Context[Http]

    @classmethod
    def summary(cls, config: dict[str, Any]) -> str:
        return summaries.call(config["method"], config.get("connection", ""), config.get("path", ""))

    def __init__(self, config: dict[str, Any], context: Context) -> None:
        super().__init__(config, context)
        self.delivers = config["method"] != "GET" and not config["reads"]
        self.part_size = config["part_size"]

    def prepare(self, item: Item) -> dict[str, Any]:
        request = _Payload(method=self.config["method"])
        request.real = _path_and_headers(item, self.config)
        masked = self.context.masked
        request |= _path_and_headers(item, self.config | masked) if masked else request.real
        if self.config["method"] != "GET":
            request |= self._content(item, self._body(request))
        if self.config["success_when"]:
            request["success_when"] = success.expected(self.config, item)
        return request

    def _body(self, payload: dict[str, Any]) -> http_calls.Body:
        config = self.config
        return http_calls.Body.of(config["format"], config["body_template"], payload["headers"], self.context.service)

    def _content(self, item: Item, body: http_calls.Body) -> dict[str, Any]:
        if self.part_size > 1 and body.format != "json":
            raise Broken(_("Records can share a call only in JSON."))
        if body.template:
            return {"text": body.rendered(item)}
        fields = item.fill(self.config["body"]) if self.config["body"] else item.data
        if body.format == "json":
            return {"json": fields}
        if body.format == "multipart":
            return {"fields": fields}
        return {"text": body.written(fields)}

    def _sent(self, payload: dict[str, Any]) -> Any:
        """The fields that went out, so that their echo is not taken for an error."""
        if "text" in payload and self._body(payload).format == "json":
            return parse(payload["text"])
        return payload.get("json", payload.get("fields", {}))

    def handle(self, item: Item) -> Outcome:
        payload = self.prepare(item)
        reply = self._call(payload, reads=True)
        if refusal := self._refusal(reply, payload, sent=None):
            raise refusal
        if self.config["save_as"] and not self.config["save_file_as"] and _is_binary(reply):
            message = _("The reply (%(type)s) is not text in a charset that it declares. Keep it with save_file_as.")
            raise Invalid(message % {"type": reply.content_type or kept_files.UNKNOWN_TYPE})
        return self.after(item, self._receipt(reply))

    def send(self, payload: dict[str, Any], key: str) -> Receipt:
        reply = self._call(payload, key)
        if refusal := self._refusal(reply, payload, self._sent(payload)):
            raise refusal
        return self._receipt(reply)

    def send_many(self, payloads: Sequence[dict[str, Any]], key: str) -> list[Receipt | Failure]:
        if self.part_size == 1:
            return [self.send(payloads[0], key)]
        records = [self._sent(each) for each in payloads]
        texts = [each["text"] if "text" in each else dumps(each.get("json")) for each in payloads]
        reply = self._call({**_unmasked(payloads[0]), "text": f"[{','.join(texts)}]"}, key)
        receipt = self._receipt(reply)
        return [refusal or receipt for refusal in self._refusals(reply, payloads, records)]

    def _call(self, payload: dict[str, Any], key: str = "", *, reads: bool = False) -> Reply:
        payload = _unmasked(payload)
        service = self.context.service
        body = self._body(payload)
        own = payload["headers"]
        keeps_file = bool(self.config["save_file_as"])
        if key:
            own = headers.merged({"Idempotency-Key": f'"{key}"'}, own)
        if keeps_file:
            own = headers.merged({"Accept": "*/*"}, service.headers, own)
        content = next((payload[name] for name in ("text", "json", "fields") if name in payload), None)
        options = {"headers": own} if content is None else body.options(content, own)
        return service.call(
            payload["method"],
            payload["path"],
            reads=reads,
            trusting=True,
            xml=self.config["format"] == "xml",
            limit=kept_files.LARGEST if keeps_file else None,
            **options,
        )

    def _refusal(self, reply: Reply, payload: dict[str, Any], sent: Any) -> Invalid | None:
        service = self.context.service
        if "success_when" not in payload:
            return service.refusal(reply, sent)
        problem = success.unmet(payload["success_when"], success.content_of(reply), self.context.zone)
        return Invalid(f"{problem} {service.describe(reply)}") if problem else None

    def _refusals(self, reply: Reply, payloads: Sequence[dict[str, Any]], records: list[Any]) -> list[Invalid | None]:
        """Why each record of a part was refused, if it was."""
        service = self.context.service
        content = success.content_of(reply)
        answers_each = isinstance(content, list) and len(content) == len(records)
        if self.config["success_when"] and not answers_each:
            problems = [success.unmet(each["success_when"], content, self.context.zone) for each in payloads]
            said = service.describe(reply)
            return [Invalid(f"{problem} {said}") if problem else None for problem in problems]
        results = _results(content, records)
        answers = [replace(reply, body=dumps(result).encode()) for result in results]
        if len(answers) == len(records):
            refusals = [self._refusal(*each) for each in zip(answers, payloads, records, strict=True)]
            if any(refusals) or self.config["success_when"]:
                return refusals
            # No record's own answer is a refusal, but the reply as a whole may still be one.
            answers = []
        refusal = next(filter(None, (service.refusal(answer, {}) for answer in [reply, *answers])), None)
        if refusal and len(records) > 1 and (answers or paths.child(content, "errors") is not paths.MISSING):
            # Some records failed, and the reply does not say which. The others may have arrived.
            refusal.uncertain = True
        return [refusal] * len(records)

    def after(self, item: Item, receipt: Receipt) -> Outcome:
        name, file_name = self.config["save_as"], self.config["save_file_as"]
        has_file = isinstance(receipt.reply, dict) and receipt.reply.keys() == {FILE, "content"}
        content = receipt.reply["content"] if has_file else receipt.reply
        file = receipt.reply[FILE] if has_file else None
        added = {field: value for field, value in ((name, content), (file_name, file)) if field}
        note = _("The reply is not text, so it was kept as a file.") if has_file and not file_name else ""
        return Outcome({**item.data, **added} if added else None, note=str(note))

    def _receipt(self, reply: Reply) -> Receipt:
        kept = success.content_of(reply) if self.config["save_as"] else None
        # The call has happened and must not fail now, so a reply that `save_as` would ruin becomes a file.
        is_binary = bool(self.config["save_as"]) and _is_binary(reply)
        if self.config["save_file_as"] or is_binary:
            file = kept_files.keep(self.context.service.redact(_file_name(reply)), reply.content_type, reply.body)
            kept = {FILE: file, "content": file if is_binary else kept}
        return Receipt(http_calls.id_of(reply.json())[:200], kept)


def _path_and_headers(item: Item, config: dict[str, Any]) -> dict[str, Any]:
    path = http_calls.path_for(item, config["path"])
    return {"path": path, "headers": http_calls.headers_for(item, config["headers"])}


def _unmasked(payload: dict[str, Any]) -> dict[str, Any]:
    return payload | payload.real if isinstance(payload, _Payload) else payload


def _is_binary(reply: Reply) -> bool:
    if reply.json() is not None:
        return False
    text = reply.exact_text()
    if text is None or "\0" in text or text.startswith("%PDF-"):
        return True
    media = headers.media_type(reply.content_type)
    return media.startswith(_BINARY_TYPES) and not media.endswith("+xml")


def _file_name(reply: Reply) -> str:
    return headers.file_name(reply.headers.get("Content-Disposition", "")) or unquote(urlsplit(reply.url).path)


def _results(content: Any, records: list[Any]) -> list[Any]:
    """The answers for single records in the reply to a part. They go by place, unless they have the records' ids."""
    lists = [content, *(paths.child(content, name) for name in RESULT_LISTS)]
    results: list[Any] = next((each for each in lists if isinstance(each, list)), [])
    by_id = {http_calls.id_of(result): result for result in results}
    ids = [http_calls.id_of(record) for record in records]
    if "" not in ids and len(results) == len(ids) and sorted(ids) == sorted(by_id):
        return [by_id[each] for each in ids]
    return results
