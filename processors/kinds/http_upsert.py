import re
from functools import cached_property
from typing import Any
from urllib.parse import parse_qs, parse_qsl, unquote

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from processors import kept_files, paths, summaries
from processors.contract import Context, Item, Outcome, Receipt, Write
from processors.failures import Broken, Invalid, NotFound, Unavailable
from processors.fields import ConnectionField, MappingField, PathField
from processors.http import Reply, XmlReply
from processors.kinds.shared import http_calls, success, xml_replies
from processors.kinds.shared.search_replies import Search, holder_of
from processors.net import bodies
from processors.services.forms import HeadersField
from processors.services.http import Http
from processors.templates import EVERY_FIELD, Escape, as_text, in_url, template
from processors.two_way import ListAddress, SyncUpsert, Written, fields_in_templates
from storage.text import digest, parse

_PATHS = ("find_path", "create_path", "update_path")
# As in /deals/{{ meta.remote_id }}, where what comes before is the list.
_NAMING_A_ROW = re.compile(r"/\{\{[^{}/]*\}\}/?(?=\?|$)")


class HttpUpsertForm(http_calls.BodyForm):
    field_order = [
        *("connection", "key_field", "find_path", "found_id", "create_path", "created_id", "update_path"),
        *("update_method", "read_path", "format", "body", "body_template", "headers"),
    ]

    connection = ConnectionField("http")
    key_field = forms.CharField(
        label=_("Key field"), initial="external_id", help_text=_("The record's key is sent in this field.")
    )
    find_path = PathField(label=_("Find path"), help_text=_("Such as /deals?external_id={{ meta.key }}"))
    found_id = forms.CharField(
        label=_("Found id"),
        initial="items.0.id",
        help_text=_("Where the reply to the search holds the id. If it is not there, nothing was found."),
    )
    create_path = PathField(label=_("Create path"), help_text=_("Gets a POST. Such as /deals"))
    created_id = forms.CharField(
        label=_("Created id"), initial="id", help_text=_("Where the reply to the POST holds the id.")
    )
    update_path = PathField(label=_("Update path"), help_text=_("Such as /deals/{{ meta.remote_id }}"))
    update_method = forms.ChoiceField(
        label=_("Update method"), initial="PATCH", choices=[(name, name) for name in ("PATCH", "PUT", "POST")]
    )
    read_path = PathField(
        label=_("Read path"),
        required=False,
        help_text=_("Gets a GET for read-back. If empty, read-back uses what the search finds."),
    )
    body = MappingField(label=_("Body"), required=False, nested=True, help_text=_("The whole record if empty."))
    headers = HeadersField()
    success_when = success.SuccessField()
    save_as = forms.CharField(label=_("Save the id as"), required=False, help_text=_("A field's name."))

    def clean_find_path(self) -> str:
        if "{{" not in (path := str(self.cleaned_data["find_path"])):
            raise ValidationError(_("It must name the record, or every record would overwrite the same one."))
        return path

    def clean(self) -> dict[str, Any]:
        if self.chosen_format() == "text":
            self.add_error("format", _("An upsert needs fields, to send the key and to read the record back."))
        else:
            self.check_body()
        return self.cleaned_data


class _InPath(Item):
    """An item for filling paths. A path names the record at the receiver, so it is rendered as a key is."""

    def text(self, source: str, escape: Escape | None = None) -> str:
        return self.key_text(source, escape)


class HttpUpsert(SyncUpsert):
    name = "http_upsert"
    title = _("HTTP upsert")
    help = _("Finds each record in a service by its key, then updates or creates it. Never makes a second copy.")
    form = HttpUpsertForm
    context: Context[Http]
    target_fields = ("create_path",)
    lookup_fields = ("find_path",)
    key_settings = ("find_path",)

    @classmethod
    def summary(cls, config: dict[str, Any]) -> str:
        return summaries.titled(cls.title, summaries.call("", config.get("connection", ""), config["create_path"]))

    @classmethod
    def list_addresses(cls, config: dict[str, Any]) -> list[ListAddress]:
        return [ListAddress.of(_NAMING_A_ROW.sub("", config[name]), config.get("headers", {})) for name in _PATHS]

    @classmethod
    def key_field(cls, config: dict[str, Any]) -> str:
        return str(config["key_field"])

    @classmethod
    def key_and_id(cls, config: dict[str, Any], row: paths.Data) -> tuple[str, str]:
        id_name = config["found_id"].rpartition(".")[2]
        values = paths.find(row, config["key_field"]), paths.child(row, id_name)
        key, remote_id = ("" if paths.is_blank(value) else as_text(value) for value in values)
        return key, remote_id

    @classmethod
    def fields_read(cls, config: dict[str, Any]) -> set[str]:
        fields = fields_in_templates([config.get(name) for name in (*_PATHS, "body", "body_template", "headers")])
        return fields if config.get("body") or config.get("body_template") else {*fields, EVERY_FIELD}

    def thing(self, item: Item) -> str:
        if "{" not in self.config["find_path"].replace(" ", "").replace("{{meta.key}}", ""):
            return super().thing(item)
        # The search goes by more than the key, so equal keys of two funnels need not be one record.
        return digest(self.target, self._path("find_path", item))

    def prepare(self, item: Item) -> paths.Data:
        """Fields in every format, since the ledger and read-back compare them one by one."""
        body, key_field = self._body(item), self.config["key_field"]
        _root, fields = self._fields(item, body)
        placed = paths.find(fields, key_field) if body.template else paths.MISSING
        if placed is paths.MISSING:
            return {**fields, key_field: item.key}
        # A template may have put the key deep inside, or written it as a number.
        return fields if as_text(placed) == item.key else dict(paths.replaced(fields, key_field, item.key))

    def _body(self, item: Item) -> http_calls.Body:
        config = self.config
        return http_calls.Body.of(config["format"], config["body_template"], self._headers(item), self.context.service)

    def _headers(self, item: Item) -> dict[str, str]:
        return http_calls.headers_for(item, self.config["headers"])

    def _fields(self, item: Item, body: http_calls.Body) -> tuple[str, paths.Data]:
        """The name of the XML root, if there is one, and the fields without it."""
        if not body.template:
            fields = item.fill(self.config["body"]) | self._searched_for(item) if self.config["body"] else item.data
            return bodies.rooted(fields) if body.format == "xml" else ("", fields)
        text, root = body.rendered(item), ""
        if body.format == "xml":
            [(root, fields)] = bodies.read_xml(text, "body_template").items()
        elif body.format == "form":
            pairs = parse_qs(text, keep_blank_values=True, encoding=bodies.codec(body.charset))
            fields = {name: values if len(values) > 1 else values[0] for name, values in pairs.items()}
        else:
            fields = parse(text)
        if not isinstance(fields, dict):
            raise Invalid(_("body_template must give an object with fields."))
        return root, fields

    def _searched_for(self, item: Item) -> paths.Data:
        """The fields that `find_path` repeats. They are written as it spells them, or it would not find them."""
        path = self.config["find_path"].replace(" ", "")
        return {
            name: template(shape).for_key.value(item.data, item.meta)
            for name, shape in self.config["body"].items()
            if isinstance(shape, str) and not template(shape).only_copies and shape.replace(" ", "") in path
        }

    def _content(self, write: Write, body: http_calls.Body) -> Any:
        """A template's own text, unless the key or a newer revision has changed its fields."""
        if not body.template and body.format != "xml":
            return write.payload
        root, fields = self._fields(write.item, body)
        if body.template and fields == write.payload:
            return body.rendered(write.item)
        return {root: write.payload} if root else write.payload

    def find(self, item: Item) -> str:
        content, id_path = self._look_up(item)
        return self._id(paths.find(content, id_path), "found_id") if id_path else ""

    def create(self, write: Write) -> Receipt:
        reply = self._write("POST", self._path("create_path", write.item), write)
        content = reply.json()
        remote_id = self._id(paths.find(content, self.config["created_id"]), "created_id")
        return Written(remote_id, held=self._record_in_reply(content))

    def update(self, write: Write) -> Receipt:
        reply = self._write(self.config["update_method"], self._path("update_path", write.item, write.remote_id), write)
        return Written(write.remote_id, held=self._record_in_reply(reply.json()))

    def _record_in_reply(self, content: Any) -> paths.Data | None:
        """It is where `created_id` finds the id, and has the key field. Any other reply only says how the call went."""
        found = holder_of(content, self.config["created_id"])
        has_key = isinstance(found, dict) and paths.find(found, self.config["key_field"]) is not paths.MISSING
        return found if has_key else None

    def fetch(self, item: Item, remote_id: str) -> paths.Data | None:
        held = self._held(item, remote_id)
        body = self._body(item)
        if held is None or body.format == "json":
            return held
        sent = self.prepare(item)
        if body.format != "xml":
            held = held | {name: bodies.form_value(held, name, value) for name, value in sent.items()}
        # A form, like XML, cannot tell a list of one from a single value.
        held = dict(xml_replies.comparable(sent, held))
        if body.format != "multipart":
            return held
        # A receiver gives a link or an id for a file, which cannot be compared with it.
        return held | {name: value for name, value in sent.items() if _holds_file(value)}

    def _held(self, item: Item, remote_id: str) -> paths.Data | None:
        if self.config["read_path"] and remote_id:
            return self._read(item, self._path("read_path", item, remote_id))
        content, id_path = self._look_up(item)
        if id_path is None:
            return None
        found = holder_of(content, id_path)
        id_name = id_path.rpartition(".")[2]
        if not isinstance(found, dict) or id_name not in found:
            return None
        if len(found) > 1:
            return found
        # Some searches give ids alone.
        return self._read(item, self._path("update_path", item, as_text(found[id_name])))

    def after(self, item: Item, receipt: Receipt) -> Outcome:
        name = self.config["save_as"]
        return Outcome({**item.data, name: receipt.remote_id} if name else None)

    def _write(self, method: str, path: str, write: Write) -> Reply:
        service = self.context.service
        wanted = success.expected(self.config, write.item)
        body = self._body(write.item)
        options = body.options(self._content(write, body), self._headers(write.item))
        reply = service.call(method, path, trusting=True, xml=body.format == "xml", **options)
        if not wanted and (refusal := service.refusal(reply, write.payload)):
            raise refusal
        if problem := success.unmet(wanted, success.content_of(reply), self.context.zone):
            raise Invalid(f"{problem} {service.describe(reply)}")
        return reply

    def _get(self, item: Item, path: str) -> Reply:
        is_xml = self._body(item).format == "xml"
        return self.context.service.call("GET", path, headers=self._headers(item), trusting=True, xml=is_xml)

    @cached_property
    def _fixed_filters(self) -> list[tuple[str, str]]:
        return parse_qsl(self.config["find_path"].partition("?")[2])

    def _look_up(self, item: Item) -> tuple[Any, str | None]:
        """What the search gave, and where that holds the record's id."""
        filled = self._path("find_path", item)
        content = self._search(item, filled)
        return content, self._own_path(item, filled, content)

    def _own_path(self, item: Item, filled: str, content: Any) -> str | None:
        path, _mark, query = filled.partition("?")
        filters = dict(pair for pair in parse_qsl(query) if pair not in self._fixed_filters)
        asked = [*filters.values(), *map(unquote, path.split("/"))]
        by_key = "meta.key" in self.config["find_path"] or item.key in asked
        return Search(self.config["found_id"], self.config["key_field"], item.key, by_key, filters).own_path(content)

    def _refusal(self, reply: Reply) -> Invalid | None:
        """For a GET. A reply that has the key field is a record, whatever else it holds."""
        is_record = paths.find(_record_in(reply), self.config["key_field"]) is not paths.MISSING
        return None if is_record else self.context.service.refusal(reply)

    def _id(self, found: Any, setting: str) -> str:
        if found is False or paths.is_blank(found):
            return ""
        if isinstance(found, dict | list) and setting == "found_id":
            raise Broken(_("`found_id` must lead to one id, as items.0.id does, and not to a list or an object."))
        # What was created is there all the same, and the next search finds it.
        return "" if isinstance(found, dict | list) else as_text(found)

    def _search(self, item: Item, path: str) -> Any:
        try:
            reply = self._get(item, path)
        except NotFound:
            # 404 means "no such record" only where the path names the record. Elsewhere the path
            # is wrong, and taking that for a miss would create a copy on every try.
            if "{{" in self.config["find_path"].partition("?")[0]:
                return None
            raise
        refusal = self._refusal(reply)
        if isinstance(refusal, NotFound):
            return None
        if refusal:
            raise refusal
        if (content := reply.json()) is None and reply.body.strip() not in (b"", b"null"):
            raise Unavailable(_("The reply to the search is not JSON."))
        if not (isinstance(reply, XmlReply) and reply.document):
            return content
        id_path = self.config["found_id"].split(".")
        if paths.child(content, id_path[0]) is paths.MISSING:
            # Read as a miss, this would make a second copy.
            raise Broken(_("found_id must start with the reply's root, “%(root)s”.") % {"root": next(iter(content))})
        return xml_replies.with_lists(content, id_path)

    def _read(self, item: Item, path: str) -> paths.Data | None:
        try:
            reply = self._get(item, path)
            if refusal := self._refusal(reply):
                raise refusal
        except NotFound:
            return None
        content = _record_in(reply)
        if not isinstance(content, dict):
            raise Unavailable(_("The reply is not a JSON object."))
        return content

    def _path(self, setting: str, item: Item, remote_id: str = "") -> str:
        scope = _InPath(item.data, {**item.meta, "remote_id": remote_id})
        source = self.config[setting]
        # The search's path is part of a stored key, so its spelling must stay.
        return scope.text(source, in_url) if setting == "find_path" else http_calls.path_for(scope, source)


def _record_in(reply: Reply) -> Any:
    """An XML record is what its root holds."""
    if isinstance(reply, XmlReply) and reply.document:
        return next(iter(reply.document.values()))
    return reply.json()


def _holds_file(value: Any) -> bool:
    if kept_files.is_file(value):
        return True
    if isinstance(value, dict):
        return any(map(_holds_file, value.values()))
    return isinstance(value, list) and any(map(_holds_file, value))
