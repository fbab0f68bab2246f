from collections.abc import Sequence
from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from processors.contract import Context, Item, Receipt, Upsert, Write
from processors.databases.session import Cells
from processors.databases.target import Target
from processors.failures import Conflict, Failure, Invalid, Unavailable
from processors.fields import ConnectionField, MappingField, TemplateField
from processors.forms import SettingsForm
from processors.paths import Data
from processors.services.database import Database

# MySQL takes 16 MB in one statement, unless it is told otherwise. A character may need four bytes.
MOST_CHARACTERS = 1_000_000
Answers = dict[int, Receipt | Exception]


class SqlUpsertForm(SettingsForm):
    connection = ConnectionField("postgres", "mysql")
    table = forms.CharField(label=_("Table"), help_text=_("An existing table, such as leads or sales.leads."))
    key_column = forms.CharField(
        label=_("Key column"), help_text=_("It gets the record's key, and needs a unique key of its own.")
    )
    columns = MappingField(label=_("Columns"), help_text=_("Each column's name and template. Others are left alone."))
    key = TemplateField(label=_("Key"), required=False, help_text=_("The record's key if empty."))

    def clean(self) -> dict[str, Any]:
        if self.cleaned_data.get("key_column") in self.cleaned_data.get("columns", {}):
            self.add_error("columns", _("Leave out the key column. To give it another value, set `key`."))
        return self.cleaned_data


class SqlUpsert(Upsert):
    name = "sql_upsert"
    title = _("SQL upsert")
    help = _("Writes each record to a table in PostgreSQL, MySQL or MariaDB: one row a key.")
    form = SqlUpsertForm
    summary_fields = ("table",)
    context: Context[Database]
    target_fields = ("table",)
    lookup_fields = ("key_column",)
    key_settings = ("key",)
    part_size = 500
    # Read once a run.
    _target: Target | None = None
    _is_a_try = False
    _note = ""

    def key(self, item: Item) -> str:
        key = item.key_text(self.config["key"]).strip() if self.config["key"] else item.key
        if not key:
            raise Invalid(_("The key is empty."))
        return key

    def prepare(self, item: Item) -> Data:
        payload = {self.config["key_column"]: self.key(item), **item.fill(self.config["columns"])}
        if self._is_a_try and self._target:
            self._target.cells(payload)
        return payload

    def begin_try(self) -> None:
        self._is_a_try = True
        try:
            unfilled = self._described().unfilled
        except Unavailable as failure:
            self._note = _("The table could not be checked. %(error)s") % {"error": failure.message}
            return
        if unfilled:
            self._note = _("A new row would be refused without: %(names)s.") % {"names": ", ".join(unfilled)}

    @property
    def dry_run_note(self) -> str:
        return self._note

    def _described(self) -> Target:
        if self._target is None:
            config, service = self.config, self.context.service
            service.check_writes()
            with service.reading(self.context.zone) as session:
                self._target = Target(session, config["table"], config["key_column"], list(config["columns"]))
        return self._target

    def find(self, item: Item) -> str:
        """A row's id is its key. `update_many` adds it if it is missing, in the transaction that looks for it."""
        return self.key(item)

    def update_many(self, writes: Sequence[Write]) -> Sequence[Receipt | Exception]:
        target = self._described()
        answers: Answers = {}
        rows: dict[int, Cells] = {}
        for place, write in enumerate(writes):
            try:
                rows[place] = target.cells(write.payload)
            except Invalid as refusal:
                answers[place] = refusal
        keys = [write.payload[target.key.name] for write in writes]
        # A stack of the rows' places: the last group is written next.
        groups = [list(rows)] if rows else []
        while groups:
            group = groups.pop()
            try:
                if len(group) == 1 or _characters([rows[place] for place in group]) <= MOST_CHARACTERS:
                    self._write([keys[place] for place in group], [rows[place] for place in group])
                    answers |= {place: Receipt(keys[place]) for place in group}
                    continue
            except Invalid as refusal:
                if len(group) == 1:
                    answers[group[0]] = refusal
                    continue
            except Exception as error:
                answers |= dict.fromkeys(group, error)
                # The other groups were not tried, so their failure is not in doubt.
                certain = type(error)(error.message) if isinstance(error, Failure) and error.uncertain else error
                answers |= {place: certain for untried in groups for place in untried}
                # The table may have been altered.
                self._target = None
                break
            # Too large or refused: it is halved, until each row that is refused stands alone.
            groups += [group[len(group) // 2 :], group[: len(group) // 2]]
        return [answers[place] for place in range(len(writes))]

    def _write(self, keys: list[str], rows: list[Cells], *, is_last_try: bool = False) -> None:
        target = self._described()
        try:
            with self.context.service.writing(self.context.zone) as session:
                target.write(session, keys, rows)
        except Conflict:
            if is_last_try or len(rows) > 1:
                raise
            # Someone else may have added or deleted this very row just now.
            self._write(keys, rows, is_last_try=True)

    def fetch(self, item: Item, remote_id: str) -> Data | None:
        target = self._described()
        with self.context.service.reading(self.context.zone) as session:
            return target.read(session, {**self.prepare(item), target.key.name: remote_id or self.key(item)})


def _characters(rows: Sequence[Cells]) -> int:
    return sum(len(cell) for row in rows for cell in row if cell)
