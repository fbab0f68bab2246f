from collections.abc import Collection, Sequence
from typing import Any

from django.db.models import QuerySet
from django.utils.translation import gettext_lazy as _

from processors import addresses
from processors.contract import Arrival, Item, LocalStep, Outcome
from processors.forms import SettingsForm
from processors.kinds.shared import tables
from processors.models import Row, Table
from processors.paths import Data
from storage import bulk
from storage.text import key_digest

SUPERSEDED = _("Superseded by a newer revision.")


class TableForm(SettingsForm):
    table = tables.TableField()


class WriteTable(LocalStep):
    name = "table"
    title = _("Built-in table")
    help = _("Writes each record to a table inside Sluice: one row a key.")
    form = TableForm
    summary_fields = ("table",)
    instant = True
    delivers = keeps_keys = True
    target_fields = ("table",)
    _writes: Sequence[tables.RowWrite] = ()

    @classmethod
    def on_save(cls, config: dict[str, Any]) -> dict[str, Any]:
        Table.objects.get_or_create(name=config["table"])
        return config

    @property
    def announces_to(self) -> str:
        return addresses.of_table(self.config["table"])

    @property
    def announced(self) -> Sequence[Arrival]:  # type: ignore[override]
        """Made only if a funnel watches the table."""
        return tables.changes(self._writes)

    def handle(self, item: Item) -> Outcome:
        return Outcome()

    def store(self, items: Sequence[Item], outcomes: Sequence[Outcome]) -> None:
        writes = [tables.RowWrite(item.key, item.data, item.rank, item.meta.get("hops", 0)) for item in items]
        tables.write(self.config["table"], writes, self.context.funnel_id)
        self._writes = writes
        for write, outcome in zip(writes, outcomes, strict=True):
            if write.result == "superseded":
                outcome.note = str(SUPERSEDED)

    def held(self, keys: Collection[str]) -> Collection[str]:
        return set(self._rows(keys).values_list("key", flat=True))

    def copies(self, keys: Collection[str]) -> dict[str, Data]:
        return dict(self._rows(keys).values_list("key", "data"))

    def _rows(self, keys: Collection[str]) -> QuerySet[Row]:
        return Row.objects.filter(table__name=self.config["table"], key_hash__in=bulk.among([*map(key_digest, keys)]))
