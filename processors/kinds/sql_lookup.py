import re
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from processors import paths, summaries
from processors.contract import Context, Item, Outcome, Step
from processors.databases import placeholders
from processors.failures import Invalid
from processors.fields import ConnectionField, MappingField
from processors.forms import SettingsForm
from processors.kinds.shared import lookups
from processors.services.database import Database
from processors.templates import as_text

MOST_ROWS = 1000
# Spaces, brackets and comments may come before the first word.
_SELECT = re.compile(r"(?:\s|\(|(?:--|#)[^\n]*\n|/\*.*?\*/)*+(?:select|with)\b", re.IGNORECASE | re.DOTALL)


class SqlLookupForm(SettingsForm):
    connection = ConnectionField("postgres", "mysql")
    query = forms.CharField(
        label=_("Query"),
        widget=forms.Textarea({"rows": 5}),
        help_text=_("One SELECT. Write %(sku)s, without quotes, where the parameter sku goes."),
    )
    params = MappingField(label=_("Parameters"), required=False, help_text=_("Each one's name and template."))
    save_as = lookups.save_as_field()
    many = forms.BooleanField(
        label=_("Save all rows, as a list"),
        required=False,
        help_text=_("Otherwise a record that finds several rows is queued."),
    )
    if_missing = lookups.if_missing_field()

    def clean_query(self) -> str:
        query = str(self.cleaned_data["query"])
        if re.search(r"\{\{\s*[^\W\d][^{},]*\}\}", query):
            raise ValidationError(_("The query is not a template. Put the template into params."))
        if not _SELECT.match(query):
            raise ValidationError(_("The query must start with SELECT or WITH."))
        return query.rstrip("; \t\r\n")

    def clean(self) -> dict[str, Any]:
        values = self.cleaned_data
        if values.get("many") and not values.get("save_as"):
            self.add_error("save_as", _("A list needs a name."))
        if "query" in values and "params" in values:
            used, given = set(placeholders.NAMED.findall(values["query"])) - {""}, set(values["params"])
            for name in sorted(used ^ given):
                problem = placeholders.NO_PARAMETER if name in used else placeholders.NOT_USED
                self.add_error("params", problem % {"name": f"%({name})s"})
        return values


class SqlLookup(Step):
    name = "sql_lookup"
    title = _("SQL look-up")
    help = _("Adds the row that a SELECT finds in PostgreSQL, MySQL or MariaDB, or asks whether there is one.")
    form = SqlLookupForm
    context: Context[Database]
    calls_out = True

    @classmethod
    def summary(cls, config: dict[str, Any]) -> str:
        return summaries.titled(cls.title, summaries.sql_tables(config["query"]))

    @classmethod
    def decides_with(cls, config: dict[str, Any]) -> bool:
        return config.get("if_missing") == "no"

    def handle(self, item: Item) -> Outcome:
        config = self.config
        values = item.fill(config["params"])
        most = MOST_ROWS if config["many"] else 1
        with self.context.service.reading(self.context.zone) as session:
            rows = session.first_rows(placeholders.by_name(session, config["query"], values), most + 1)
        asked = {"values": as_text(values)[:200], "most": most}
        if len(rows) > most:
            raise Invalid(_("The query finds more rows than %(most)d for: %(values)s") % asked)
        if not rows and config["if_missing"] == "invalid":
            raise Invalid(_("The query finds no row for: %(values)s") % asked)
        data = self._with(item.data, rows)
        note = lookups.note_on_unused(item.data, rows[0], config["save_as"]) if rows else ""
        if self.decides_with(config):
            return Outcome(data, "yes" if rows else "no", note=note)
        return Outcome(data, note=note)

    def _with(self, data: paths.Data, rows: list[paths.Data]) -> paths.Data | None:
        name = self.config["save_as"]
        if self.config["many"]:
            return {**data, name: rows}
        return lookups.with_row(data, rows[0], name) if rows else None
