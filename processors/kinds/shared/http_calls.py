"""What the HTTP kinds share: the settings for a body, a request's parts made from a record, and a row's id."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import quote, quote_plus

from django import forms
from django.utils.translation import gettext_lazy as _

from processors import charsets, paths
from processors.contract import Item
from processors.failures import Invalid
from processors.fields import TemplateField
from processors.forms import SettingsForm
from processors.net import bodies, headers
from processors.paths import Data
from processors.services.http import Http
from processors.templates import Escape, as_text, in_header, in_json, in_url
from storage.text import dumps, storable

_SCHEME = re.compile(r"https?://", re.IGNORECASE)
_CDATA = re.compile(r"<!\[CDATA\[(.*?)(?:\]\]>|\Z)", re.DOTALL)


class BodyForm(SettingsForm):
    """Goes with the settings `body` and `headers`."""

    format = forms.TypedChoiceField(
        label=_("Format"),
        required=False,
        initial="json",
        empty_value="json",
        choices=[
            ("json", "JSON"),
            ("form", _("Web form")),
            ("xml", "XML"),
            ("multipart", _("Multipart form, with files")),
            ("text", _("Plain text")),
        ],
        help_text=_("Of the body. With XML, an XML reply is read into fields too."),
    )
    body_template = TemplateField(
        label=_("Body template"),
        required=False,
        widget=forms.Textarea({"rows": 4}),
        help_text=_("The whole body as text, in place of its fields. Values are escaped for the format."),
    )

    def chosen_format(self) -> str:
        content_type = headers.value_of(self.cleaned_data.get("headers", {}), "Content-Type")
        return _format(self.cleaned_data.get("format", "json"), content_type)

    def check_body(self) -> None:
        values = self.cleaned_data
        chosen = self.chosen_format()
        source = values.get("body_template", "")
        content_type = headers.value_of(values.get("headers", {}), "Content-Type")
        if bodies.format_of(content_type) not in ("", chosen) and chosen != "text":
            self.add_error("headers", _("The Content-Type names another format than the setting format does."))
        if source and values.get("body"):
            self.add_error("body_template", _("Give either body or body_template."))
        elif source and chosen == "multipart":
            self.add_error("body_template", _("A multipart body is made of fields: use body."))
        elif chosen == "xml" and any("{{" in section for section in _CDATA.findall(source)):
            self.add_error("body_template", _("Values are escaped already, and CDATA would spoil them. Remove it."))
        elif chosen == "text" and not source and "body_template" not in self.errors:
            self.add_error("body_template", _("A text body needs it."))
        elif source and "{{" not in source and "{%" not in source:
            try:
                Body(chosen, "", source).rendered(Item({}, {}))
            except Invalid as failure:
                self.add_error("body_template", failure.message)


def _format(setting: str, content_type: str) -> str:
    """JSON is the default, so it gives way to a Content-Type that names another format."""
    return (bodies.format_of(content_type) or setting) if setting == "json" else setting


@dataclass(frozen=True)
class Body:
    """How a step writes its bodies."""

    format: str
    content_type: str
    template: str

    @classmethod
    def of(cls, setting: str, template: str, own_headers: Mapping[str, str], service: Http) -> "Body":
        own = headers.value_of(own_headers, "Content-Type")
        return cls._for_types(setting, template, own, headers.value_of(service.headers, "Content-Type"))

    @classmethod
    @lru_cache(maxsize=64)
    def _for_types(cls, setting: str, template: str, own: str, shared: str) -> "Body":
        """`own` is the step's Content-Type, and `shared` the connection's."""
        chosen = _format(setting, own or shared)
        # The connection's type is for the steps whose format it fits.
        shared_format = bodies.format_of(shared)
        fits = shared_format == chosen or (not shared_format and chosen != "multipart")
        declared = charsets.declared_in_xml(template.encode()) if chosen == "xml" else ""
        usual = f"application/xml; charset={declared}" if declared else bodies.CONTENT_TYPES[chosen]
        return cls(chosen, own or (shared if fits else "") or usual, template)

    @cached_property
    def charset(self) -> str:
        declared = charsets.declared_in_xml(self.template.encode()) if self.format == "xml" else ""
        return headers.charset(self.content_type) or declared

    def rendered(self, item: Item) -> str:
        """The template's text. It is refused unless it is what the format says."""
        escapes: dict[str, Escape] = {"json": in_json, "xml": bodies.in_xml, "form": self._in_form}
        text = item.text(self.template, escapes.get(self.format))
        if self.format == "json":
            bodies.check_json(text)
        elif self.format == "xml":
            bodies.read_xml(text.strip(), "body_template")
        return text if self.format == "text" else text.strip()

    def _in_form(self, text: str) -> str:
        return quote_plus(bodies.encoded(text, self.charset))

    def written(self, fields: Data) -> str:
        """Fields as text, in any format but multipart."""
        if self.format == "xml":
            return bodies.xml_text(*bodies.rooted(fields))
        return bodies.form_text(fields, self.charset) if self.format == "form" else dumps(fields)

    def options(self, content: Any, own_headers: Mapping[str, str]) -> dict[str, Any]:
        """The `body` and `headers` of a call that sends `content`, which is fields or finished text."""
        content_type = self.content_type
        if self.format == "multipart":
            body, boundary = bodies.multipart(content, self.charset)
            content_type = f"{headers.media_type(content_type)}; boundary={boundary}"
        else:
            text = content if isinstance(content, str) else self.written(content)
            encode = bodies.xml_bytes if self.format == "xml" else bodies.encoded
            body = encode(text, self.charset)
        return {"body": body, "headers": headers.merged(own_headers, {"Content-Type": content_type})}


def headers_for(item: Item, templates: Mapping[str, str]) -> dict[str, str]:
    return {name: in_header(item.text(value)) for name, value in templates.items()}


def path_for(item: Item, source: str) -> str:
    """A value that opens the path may be a whole address. The connection refuses one on another host."""
    opens_path = source.startswith("{{")

    def escape(text: str) -> str:
        nonlocal opens_path
        scheme = _SCHEME.match(text.strip()) if opens_path else None
        opens_path = False
        if not scheme:
            return in_url(text)
        rest = storable(text).strip()[scheme.end() :].partition("#")[0]
        return scheme[0].lower() + quote(rest, safe="%/?:@!$&'()*+,;=[]")

    return item.text(source, escape)


def id_of(row: Any) -> str:
    """The `id` field as text, or nothing if it is no plain value."""
    found = paths.child(row, "id")
    return as_text(found) if isinstance(found, str | int) else ""
