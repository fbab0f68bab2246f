import re
from collections.abc import Generator, Iterator
from contextlib import closing
from datetime import timedelta
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from processors import summaries
from processors.contract import Arrival, Context, Page
from processors.databases import placeholders, since
from processors.databases.session import Query, Row, Session, refuse_repeated
from processors.failures import Broken, Invalid
from processors.fields import ConnectionField, ListField, validate_template
from processors.forms import suggestion
from processors.paging import Fetched, ListForm, PagedSource
from processors.paths import Data
from processors.services.database import Database
from processors.templates import template

OVERLAP_MINUTES = 10


class SqlQueryForm(ListForm):
    field_order = ["connection", "query", "parameters", "key_column", "since_field", "since_start", "overlap", "each"]

    connection = ConnectionField("postgres", "mysql")
    query = forms.CharField(
        label=_("Query"), widget=forms.Textarea, help_text=_("One SELECT. Write $1, $2 where the parameters go.")
    )
    parameters = ListField(
        label=_("Parameters"), required=False, help_text=_("A template each, such as {{ meta.previous_start }}.")
    )
    key_column = forms.CharField(
        label=_("Key column"), initial="id", help_text=_("Tells the rows apart. They are read in its order.")
    )
    since_field = forms.CharField(
        label=_("Remember the greatest"),
        required=False,
        help_text=_("A column, such as updated_at. Ask for the rows where it is at or after {{ meta.since }}."),
    )
    since_start = forms.CharField(label=_("Start from"), required=False, help_text=_("meta.since for the first read."))
    overlap = forms.IntegerField(
        label=_("Minutes to read again"),
        required=False,
        initial=OVERLAP_MINUTES,
        min_value=0,
        max_value=7 * 24 * 60,
        help_text=_("For rows that are committed late. It must outlast the longest transaction that writes them."),
    )

    def clean_query(self) -> str:
        query = str(self.cleaned_data["query"])
        if re.search(r"\{\{\s*(meta|record)\b", query):
            raise ValidationError(_("The query is not a template. Write $1, and put the template into parameters."))
        return query.rstrip("; \t\r\n")

    def clean_parameters(self) -> list[str]:
        parameters = list(self.cleaned_data["parameters"])
        for source in parameters:
            validate_template(source)
        return parameters

    def clean_overlap(self) -> int:
        return OVERLAP_MINUTES if self.cleaned_data["overlap"] is None else int(self.cleaned_data["overlap"])

    def clean(self) -> dict[str, Any]:
        values = self.cleaned_data
        if not values.get("since_field"):
            if values.get("since_start") or values.get("overlap", OVERLAP_MINUTES) != OVERLAP_MINUTES:
                self.add_error("since_field", _("Name the column that meta.since follows."))
        elif values.get("repeats") == "always":
            self.add_error("repeats", _("The rows that each read takes again would be sent again."))
        elif "parameters" in values and not any("since" in source for source in values["parameters"]):
            self.add_error("parameters", _("None of them is {{ meta.since }}."))
        return values


class SqlQuery(PagedSource):
    name = "sql_query"
    title = _("SQL query")
    help = _("Reads the rows of one SELECT from PostgreSQL, MySQL or MariaDB, in a read-only transaction.")
    form = SqlQueryForm
    context: Context[Database]
    later_settings = ("since_field", "since_start", "overlap")
    _stream: Generator[Fetched, None, None] | None = None

    @classmethod
    def summary(cls, config: dict[str, Any]) -> str:
        return summaries.titled(cls.title, summaries.sql_tables(config["query"]))

    def read(self, position: Data, size: int) -> Iterator[Page]:
        try:
            yield from super().read(position, size)
        finally:
            self._close()

    def fetch(self, cursor: Any, saved: Data) -> Fetched:
        self._stream = self._stream or self._select(cursor, saved)
        fetched = next(self._stream)
        if fetched.cursor is None:
            self._close()
            if "next_read" in saved:
                saved["read"] = saved.pop("next_read")
        return fetched

    def _close(self) -> None:
        if self._stream:
            self._stream.close()
        self._stream = None

    def _select(self, after: str | None, saved: Data) -> Generator[Fetched, None, None]:
        """Goes on by key, not by count, so rows that come or go between two runs shift nothing."""
        config, zone = self.config, self.context.zone
        began = timezone.now()
        state = saved.get("read", {"since": config["since_start"]})
        try:
            with self.context.service.reading(zone) as session:
                query = self._query(session, state["since"])
                self._check_columns(session.column_names(query))
                if config["since_field"] and after is None:
                    # Before the first row: a read may take several runs, and rows that it has passed may change.
                    greatest = session.greatest(query, config["since_field"])
                    overlap = timedelta(minutes=config["overlap"])
                    saved["next_read"] = since.following(state, greatest, began, overlap, zone)
                with closing(session.rows_by_key(query, config["key_column"], after, self.size)) as rows:
                    last_page = yield from self._in_pages(rows)
        except Invalid as refusal:
            # There is no record to blame.
            hint = _("meta.since is empty: set `since_start`.") if config["since_field"] and not state["since"] else ""
            raise Broken(f"{refusal.message} {hint}".strip()) from None
        yield last_page

    def _query(self, session: Session, start: Any) -> Query:
        if (moment := since.moment_of(start)) and moment.tzinfo:
            start = session.moment_text(moment)
        meta = {**self.meta, "since": start} if self.config["since_field"] else self.meta
        values = [template(source).text({}, meta) for source in self.config["parameters"]]
        return placeholders.by_number(session, self.config["query"], values)

    def _in_pages(self, rows: Iterator[Row]) -> Generator[Fetched, None, Fetched]:
        """Yields all but the last, which it returns."""
        page: list[Arrival] = []
        last = None
        for row in rows:
            # Rows with one key stay on one page, or going on after that key would skip some.
            if len(page) >= self.size and last and last.place is not None and last.tie != row.tie:
                yield Fetched(page, last.place)
                page = []
            keyless = row.key is None and not self.config["key"]
            page.append(Arrival(row.data, row.key or "", problem=str(_("The key column is empty.")) if keyless else ""))
            last = row
        return Fetched(page)

    def _check_columns(self, names: list[str]) -> None:
        refuse_repeated(names)
        if (name := self.config["key_column"]) not in names:
            raise Broken(_("The query has no key column “%(name)s”.") % {"name": name} + suggestion(name, names))
        if (name := self.config["since_field"]) and name not in names:
            raise Broken(_("There is no column “%(name)s”.") % {"name": name} + suggestion(name, names))
