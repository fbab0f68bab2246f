from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from django import forms
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from processors.contract import Context, Item, Upsert, Write
from processors.failures import Failure, Invalid
from processors.fields import MappingField, TemplateField
from processors.kinds.shared import batch_calls
from processors.paths import Data
from processors.services.google import Google
from processors.sheets import cells, unchecked
from processors.sheets.api import SheetApi
from processors.sheets.forms import SheetForm
from processors.sheets.snapshot import Snapshot, Values, folded
from processors.sheets.writer import Answers, Writer
from storage.text import storable

# Read-back compares records with one read of the sheet for this long.
READ_LASTS = timedelta(minutes=1)


class SheetUpsertForm(SheetForm):
    key_column = forms.CharField(
        label=_("Key column"), initial="Key", help_text=_("The title of the column that holds each row's key.")
    )
    columns = MappingField(
        label=_("Columns"), help_text=_("Each column's title and template. Other columns are left as they are.")
    )
    key = TemplateField(label=_("Key"), required=False, help_text=_("The record's key if empty."))

    def clean(self) -> dict[str, Any]:
        seen, key_column = set(), folded(self.cleaned_data.get("key_column", ""))
        for title in self.cleaned_data.get("columns", {}):
            if folded(title) == key_column:
                problem = _("“%(name)s” is the key column, which Sluice fills. To choose its value, set `key`.")
                self.add_error("columns", problem % {"name": title})
            elif folded(title) in seen:
                self.add_error("columns", _("“%(name)s” is given twice.") % {"name": title})
            seen.add(folded(title))
        return self.cleaned_data


class SheetUpsert(Upsert):
    name = "sheet_upsert"
    title = _("Google Sheets")
    help = _("Adds or updates a row in a Google sheet, one for each key. People may sort it and add their own columns.")
    form = SheetUpsertForm
    summary_fields = ("sheet",)
    context: Context[Google]
    part_size = 200
    calls_in_turn = has_fixed_parts = True
    target_fields = ("spreadsheet", "sheet")
    lookup_fields = ("key_column",)
    key_settings = ("key",)
    _last_read: Snapshot | None = None
    _read_until: datetime

    @cached_property
    def writer(self) -> Writer:
        titles = [self.config["key_column"], *self.config["columns"]]
        return Writer(SheetApi(self.context.service, self.config), titles)

    def key(self, item: Item) -> str:
        """It also serves as the receiver's id, since a row's number means nothing after a sort."""
        key = storable(item.key_text(self.config["key"]) if self.config["key"] else item.key).strip()
        if not key:
            raise Invalid(_("The key is empty."))
        if folded(key) == folded(self.config["key_column"]):
            raise Invalid(_("The key is the key column's own title, so its row would pass for the header."))
        return str(cells.of_value(self.config["key_column"], key))

    def prepare(self, item: Item) -> Data:
        filled = item.fill(self.config["columns"])
        row = {title: cells.of_value(title, value) for title, value in filled.items()}
        return {self.config["key_column"]: self.key(item), **row}

    def doubt(self, writes: int) -> timedelta:
        return max(super().doubt(writes), unchecked.LANDS_WITHIN)

    def find_many(self, items: Sequence[Item]) -> list[Any]:
        sheet = self.writer.read()
        return batch_calls.in_turn(lambda key: "" if sheet.row_of(key) is None else key, list(map(self.key, items)))

    def create_many(self, writes: Sequence[Write]) -> list[Any]:
        return self._write(self.writer.create, writes)

    def update_many(self, writes: Sequence[Write]) -> list[Any]:
        answers = self._write(self.writer.update, writes)
        # Google refuses a whole call for one protected row. The records of such a call share one refusal.
        for refusal in {answer for answer in answers if type(answer) is Invalid and answers.count(answer) > 1}:
            places = [place for place, answer in enumerate(answers) if answer is refusal]
            for half in (places[: len(places) // 2], places[len(places) // 2 :]):
                try:
                    again = self.update_many([writes[place] for place in half])
                except Exception as error:
                    again = [error] * len(half)
                for place, answer in zip(half, again, strict=True):
                    answers[place] = answer
        return answers

    def _write(self, write: Callable[[Mapping[str, Values]], Answers], writes: Sequence[Write]) -> list[Any]:
        records = {
            self.key(each.item): {title: each.payload[title] for title in self.config["columns"]} for each in writes
        }
        try:
            answers = write(records)
        except Failure as failure:
            # It comes from a read before the write. The write's own failure is among the answers.
            failure.uncertain = failure.faint_doubt = False
            raise
        return [answers[self.key(each.item)] for each in writes]

    def fetch(self, item: Item, remote_id: str) -> Data | None:
        sent = self.prepare(item)
        key = sent.pop(self.config["key_column"])
        # One read serves the records that it agrees with. Any other may have been written since, and gets a new one.
        if not (self._last_read and timezone.now() < self._read_until and self._last_read.holds(key, sent)):
            self._last_read, self._read_until = self.writer.read(), timezone.now() + READ_LASTS
        sheet = self._last_read
        row = sheet.row_of(key)
        if row is None:
            return None
        return {title: sheet.cell(row, column) for title, column in sheet.places.items()}
