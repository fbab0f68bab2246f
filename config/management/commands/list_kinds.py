from collections.abc import Iterator
from typing import Any

from django import forms

from config.management import base
from processors import registry
from processors.contract import Kind, Source
from processors.fields import ConnectionField, ListField, MappingField, RowsField, SecretField, TemplateField
from processors.forms import SettingsForm
from processors.sends import SendForm
from processors.services.forms import CallForm, FixedHeadersField, WebForm
from processors.sources import SourceForm
from processors.templates import as_text

SHARED = {
    SourceForm: "every source",
    SendForm: "every blind send",
    WebForm: "every connection over HTTP",
    CallForm: "every connection that calls out",
}
TYPES = {
    SecretField: "secret",
    TemplateField: "template",
    ListField: "list",
    forms.BooleanField: "true or false",
    forms.IntegerField: "number",
}
INTRODUCTION = """# Kinds

Each processor has a kind, and so has each connection. These are their settings: under `config` in the
[funnel file](funnel-file.md) for a processor, and beside `kind` for a connection. `sluice list_kinds` prints this page
from the kinds' own forms. The [glossary](glossary.md) explains the terms."""


class Command(base.Command):
    help = "Describe every installed kind of processor and connection, as Markdown."

    def handle(self, **options: Any) -> None:
        self.say("\n\n".join(blocks()))


def blocks() -> Iterator[str]:
    yield INTRODUCTION
    kinds: list[type[Kind]] = list(registry.kinds().values())
    groups: dict[str, list[Any]] = {
        "Sources": [kind for kind in kinds if issubclass(kind, Source)],
        "Steps": [kind for kind in kinds if not issubclass(kind, Source) and not kind.delivers],
        "Destinations": [kind for kind in kinds if kind.delivers],
        "Connections": list(registry.services().values()),
    }
    for title, members in groups.items():
        yield f"## {title}"
        for member in members:
            shared = next((form for form in SHARED if issubclass(member.form, form)), SettingsForm)
            also = f" It also has the settings of [{SHARED[shared]}](#shared-settings)." if shared in SHARED else ""
            yield f"### `{member.name}`: {member.title}\n\n{member.help}{also}"
            if own := {n: f for n, f in member.form.base_fields.items() if shared.base_fields.get(n) is not f}:
                yield table(own)
    yield "## Shared settings"
    for form, whose in SHARED.items():
        yield f"Of {whose}:\n\n{table(form.base_fields)}"


def table(fields: dict[str, forms.Field]) -> str:
    rows = [["Setting", "Value", "Default", "Meaning"], ["---"] * 4]
    for name, field in fields.items():
        if field.initial not in (None, ""):
            default = f"`{as_text(field.initial)}`"
        else:
            default = "required" if field.required else ""
        rows.append([f"`{name}`", value_of(field), default, f"{field.label}. {field.help_text}".strip()])
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|").replace("<", "&lt;") for cell in row) + " |" for row in rows
    )


def value_of(field: forms.Field) -> str:
    def listed(choices: Any) -> str:
        return ", ".join(f"`{choice}`" for choice, _label in choices if choice != "")

    if isinstance(field, ConnectionField):
        return f"a connection ({', '.join(field.kinds)})"
    if isinstance(field, FixedHeadersField):
        return "name: value"
    if isinstance(field, MappingField):
        return f"name: {listed(field.column.choices) or 'template'}"
    if isinstance(field, RowsField):
        cells = (f"`{name}`" + (f" ({listed(c.choices)})" if c.choices else "") for name, c in field.columns.items())
        return f"rows of {', '.join(cells)}"
    if isinstance(field, forms.ChoiceField):
        return listed(field.choices)
    return next((name for kind, name in TYPES.items() if isinstance(field, kind)), "text")
