from collections.abc import Sequence
from datetime import timedelta
from functools import cached_property
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from processors import paths
from processors.contract import Context, Item, LocalStep, Outcome
from processors.failures import Broken
from processors.fields import ListField, TemplateField
from processors.forms import SettingsForm
from processors.kinds.shared import cache, tables
from processors.kinds.shared.rota import Rota
from processors.models import Row, Table
from processors.values.matching import likeness
from storage import bulk
from storage.text import digest, loads

# The table is read for every batch, under the funnel's lock.
MOST_ROWS = 1000


def _table_field() -> tables.TableField:
    field = tables.TableField()
    field.label, field.required = _("Or the rows of a table"), False
    field.help_text = _("A built-in table with a row for each. The record gets the chosen row's fields.")
    return field


class AssignForm(SettingsForm):
    among = ListField(label=_("Among"), required=False, help_text=_("Names or ids, one a line, in the order of turns."))
    table = _table_field()
    by = TemplateField(
        label=_("Same answer if this is equal"),
        required=False,
        help_text=_("Such as {{ phone }}. Case, spaces and the spelling of a phone number do not matter."),
    )
    save_as = forms.CharField(label=_("Save the answer as"), initial="manager", help_text=_("A field's name."))

    def clean_among(self) -> list[str]:
        names: list[str] = self.cleaned_data["among"]
        seen = set()
        for name in names:
            if "{{" in name:
                raise ValidationError(_("“%(name)s” is a template. Give plain names or ids."), params={"name": name})
            if likeness(name) in seen:
                raise ValidationError(_("“%(name)s” is in the list twice."), params={"name": name})
            seen.add(likeness(name))
        return names

    def clean_by(self) -> str:
        by = str(self.cleaned_data["by"])
        if by and "{{" not in by and "{%" not in by:
            raise ValidationError(_("This is the same for every record. Name a field in braces: {{ phone }}."))
        return by

    def clean(self) -> dict[str, Any]:
        if self.errors:
            return self.cleaned_data
        if not self.cleaned_data["among"] and not self.cleaned_data["table"]:
            self.add_error("among", _("There is nobody to assign to. Give a list, or a table."))
        elif self.cleaned_data["among"] and self.cleaned_data["table"]:
            self.add_error("table", _("Give either a list or a table, not both."))
        return self.cleaned_data


class Assign(LocalStep):
    name = "assign"
    title = _("Assign in turn")
    help = _("Hands records to people in turn, such as leads to managers. A returning client gets the same one.")
    form = AssignForm
    summary_fields = ("among", "table")
    instant = True
    key_settings = ("by",)

    def __init__(self, config: dict[str, Any], context: Context[Any]) -> None:
        super().__init__(config, context)
        self._built_at = timezone.now()

    @classmethod
    def on_save(cls, config: dict[str, Any]) -> dict[str, Any]:
        if config["table"]:
            Table.objects.get_or_create(name=config["table"])
        return config

    def handle(self, item: Item) -> Outcome:
        table = {"name": self.config["table"], "most": MOST_ROWS}
        if not self._candidates:
            raise Broken(_("There is nobody to assign to: the table “%(name)s” has no rows.") % table)
        if self.config["table"] and len(self._candidates) > MOST_ROWS:
            raise Broken(_("The table “%(name)s” has more than %(most)d rows to assign among.") % table)
        # Rendered here too, so that a missing field fails this record and not the batch.
        self._marks(item)
        return Outcome()

    def store(self, items: Sequence[Item], outcomes: Sequence[Outcome]) -> None:
        # Read again under the lock, since a parallel run may have assigned to a row that is new.
        candidates = self._read_candidates() or self._candidates
        del self._candidates
        marks = [self._marks(item) for item in items]
        turn_mark = self._mark("turn")
        known = cache.recall({turn_mark, *(mark for pair in marks for mark in pair if mark)})
        rota = Rota(list(candidates), known.pop(turn_mark, None))
        rota.recognise(self._newcomers(known, rota))
        changed: dict[str, Any] = {}
        for item, outcome, (key_mark, by_mark) in zip(items, outcomes, marks, strict=True):
            name, outcome.note = _choose(rota, known.get(key_mark), known.get(by_mark))
            if self.config["by"] and not by_mark:
                outcome.note += " " + gettext("%(by)s is empty, so it matches no other record.") % self.config
            # A record that keeps its own answer does not take a client away from whoever has them.
            known[key_mark] = changed[key_mark] = name
            if by_mark:
                known[by_mark] = changed[by_mark] = rota.find(known.get(by_mark)) or name
            row = loads(candidates[name]) if self.config["table"] else None
            value = row or name
            outcome.data = {**item.data, paths.spelling(item.data, self.config["save_as"]): value}
        cache.remember({**changed, turn_mark: rota.state})

    @cached_property
    def _candidates(self) -> dict[str, str]:
        """As they were when the batch began."""
        return self._read_candidates()

    def _read_candidates(self) -> dict[str, str]:
        """Their names in the order of turns. A table's are its keys, each with its row's JSON."""
        if not self.config["table"]:
            return dict.fromkeys(self.config["among"], "")
        rows = Row.objects.filter(table__name=self.config["table"]).order_by("id")
        return dict(rows.values_list("key", bulk.raw("data"))[: MOST_ROWS + 1])

    def _newcomers(self, known: dict[str, str], rota: Rota) -> list[str]:
        """Those whom a parallel run chose from a list that was saved after this run began. They were not removed."""
        unlisted = [mark for mark, name in known.items() if not rota.find(name)]
        age = timezone.now() - self._built_at
        if self.config["table"] or not unlisted or age <= timedelta():
            return []
        return list(cache.recall(unlisted, within=age).values())

    def _marks(self, item: Item) -> tuple[str, str]:
        """What the answer is remembered under: for the record's key, and for its `by` value if it has one."""
        value = likeness(item.key_text(self.config["by"]))
        by_mark = self._mark("by", value) if value else ""
        return self._mark("key", item.key), by_mark

    def _mark(self, *parts: str) -> str:
        return digest("assign", self.context.processor_id, *parts)


def _choose(rota: Rota, for_key: str | None, for_value: str | None) -> tuple[str, str]:
    """The answer, given the earlier ones, and a note that says why."""
    if name := rota.find(for_key):
        return name, gettext("%(name)s already had this record.") % {"name": name}
    if name := rota.find(for_value):
        return name, gettext("%(name)s had an earlier record with the same value.") % {"name": name}
    name = rota.take_turn()
    if gone := for_key or for_value:
        note = gettext("%(name)s is next in turn, and replaces %(gone)s, who is no longer on the list.")
        return name, note % {"name": name, "gone": gone}
    return name, gettext("%(name)s is next in turn.") % {"name": name}
