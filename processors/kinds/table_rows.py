import copy
from typing import Any

from django.utils.translation import gettext_lazy as _

from processors import summaries
from processors.contract import Arrival, Item
from processors.failures import Invalid
from processors.forms import suggestion
from processors.kinds.shared import tables
from processors.models import Row, Table
from processors.paging import Fetched, ListForm, PagedSource
from processors.paths import Data
from processors.values.conditions import ConditionsForm, first_deciding, summary


class TableRowsForm(ConditionsForm, ListForm):
    field_order = ["table", "each", "match", "conditions"]

    table = tables.TableField(must_exist=True)
    conditions: Any = copy.deepcopy(ConditionsForm.base_fields["conditions"])
    conditions.required = False


class TableRows(PagedSource):
    name = "table_rows"
    title = _("Rows of a built-in table")
    help = _(
        "Reads a built-in table: every row, or those that meet the conditions. "
        "A record's key is the row's, which is also meta.row_key."
    )
    form = TableRowsForm

    @classmethod
    def summary(cls, config: dict[str, Any]) -> str:
        return summaries.titled(cls.title, config["table"], summary(config))

    def fetch(self, cursor: Any, saved: Data) -> Fetched:
        name = self.config["table"]
        if not (table := Table.objects.filter(name=name).first()):
            warning = _("There is no table “%(name)s” yet.") % {"name": name}
            return Fetched([], warning=warning + suggestion(name, Table.objects.values_list("name", flat=True)))
        rows = list(Row.objects.filter(table=table, pk__gt=cursor or 0).order_by("pk")[: self.size + 1])
        arrivals = [Arrival(row.data, row.key, {"row_key": row.key}) for row in rows[: self.size]]
        following = rows[-2].pk if len(rows) > self.size else None
        return Fetched([arrival for arrival in arrivals if self._wanted(arrival)], following)

    def _wanted(self, arrival: Arrival) -> bool:
        if not self.config["conditions"]:
            return True
        item = Item(arrival.data, {**self.meta, **arrival.meta, "key": arrival.key})
        try:
            return first_deciding(item, self.config, self.context.zone)[0]
        except Invalid as failure:
            # A row that cannot be judged goes to the queue, where someone sees it.
            arrival.problem = failure.message
            return True
