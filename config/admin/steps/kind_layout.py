"""How the kinds are listed, and how a kind's settings are laid out."""

from typing import Any
from urllib.parse import urlencode

from django import forms
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext as _

from config.admin.base.editor import section
from config.admin.steps.kind_settings import described
from funnels.models import Funnel
from processors import registry
from processors.contract import Kind, Source
from processors.fields import ConnectionField, TemplateField

# Most funnels are made of these, so they lead their groups.
COMMON = ["webhook", "file", "validate", "decision", "set", "table"]
FIRST = ["connection", "entity"]
READING = ["sheet", "items", "encoding", "delimiter", "header_row", "decimal", "date_order", "text_columns"]
REPEATS = ["key", "repeats", "version", "once_per", "once_key", "if_unknown"]
# Settings that hold the names of a record's fields.
TAKE_FIELD_NAMES = {"required", "remove", "text_columns", "totals", "field"}


def groups(funnel: Funnel, query: str, *, steps_only: bool) -> list[tuple[str, Any]]:
    """An empty funnel can only take a source."""
    headings = {"sources": _("Sources: where records come from")}
    if funnel.processors.present().exists():
        steps = {"change": _("Changing and deciding"), "ask": _("Looking up and asking"), "send": _("Destinations")}
        headings = steps if steps_only else steps | headings
    known = registry.kinds()
    kinds = ({name: known[name] for name in COMMON} | dict(known)).items()
    return [
        (heading, described({name: kind for name, kind in kinds if group_of(kind) == group}, query))
        for group, heading in headings.items()
    ]


def group_of(kind: type[Kind]) -> str:
    if issubclass(kind, Source):
        return "sources"
    if kind.delivers:
        return "send"
    return "ask" if getattr(kind, "calls_out", False) or "table" in kind.form.base_fields else "change"


def sections(request: HttpRequest, form: forms.Form, title: Any) -> list[Any]:
    """The essential settings, then the rarely used ones."""
    for name, field in form.fields.items():
        if isinstance(field, TemplateField) or name in TAKE_FIELD_NAMES:
            field.widget.attrs["data-offers"] = "template" if isinstance(field, TemplateField) else "name"
        elif name == "code":
            field.widget.attrs["data-offers"] = "code"
    reading = READING if "encoding" in form.fields else []
    if "paging" in form.fields:
        # A list needs `items` whatever its format.
        reading = [name for name in reading if name != "items"]
    essential = [name for name in dict.fromkeys([*FIRST, *form.fields]) if name not in reading + REPEATS]
    _offer_connections(request, form)
    return [
        section(form, title, essential),
        section(form, _("Keys and repeats"), REPEATS),
        section(form, _("How files are read"), reading),
    ]


def _offer_connections(request: HttpRequest, form: forms.Form) -> None:
    field: Any = form.fields.get("connection")
    if not isinstance(field, ConnectionField):
        return
    names = [name for name, _label in field.widget.choices if name]
    if field.required and len(names) == 1 and not form.initial.get("connection"):
        form.initial["connection"] = names[0]
    lack, offer = ("", "") if names else (_("There is no such connection yet."), _("Ask an administrator to add one."))
    if request.user.has_perm("processors.add_connection"):
        page, back = reverse("admin:processors_connection_add"), request.get_full_path()
        label = _("Add another") if names else _("Add one, and come back")
        links = [
            (page, urlencode({"kind": kind, "next": back}), label, registry.service(kind).title) for kind in field.kinds
        ]
        offer = format_html_join(" ", '<a data-add-connection href="{}?{}">{} ({})</a>', links)
    form["connection"].help_text = format_html("{} <span data-lack>{}</span> {}", field.help_text, lack, offer)
