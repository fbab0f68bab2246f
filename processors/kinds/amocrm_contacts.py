import math
from typing import Any

from django.utils.translation import gettext_lazy as _

from processors.contract import Arrival, Context
from processors.fields import ConnectionField, ListField
from processors.kinds.shared import crm
from processors.paging import Fetched, PagedSource
from processors.paths import Data
from processors.services.amocrm import PAGE, AmoCrm, custom_values
from processors.sources import SourceForm
from processors.templates import as_text


class AmoCrmContactsForm(SourceForm):
    field_order = ["connection", "extra_fields"]

    connection = ConnectionField("amocrm")
    extra_fields = ListField(
        label=_("More fields"),
        required=False,
        help_text=_("Such as updated_at, the code POSITION, or the id 123, which comes as field_123."),
    )


class AmoCrmContacts(PagedSource):
    name = "amocrm_contacts"
    title = _("amoCRM or Kommo contacts")
    help = _("Lists contacts, each with id, name, first_name, last_name, phone, email, phones, emails and responsible.")
    form = AmoCrmContactsForm
    summary_fields = ("connection",)
    context: Context[AmoCrm]

    def fetch(self, cursor: Any, saved: Data) -> Fetched:
        page = cursor or 1
        rows, more = self._page(page)
        if cursor and "last_id" in saved:
            rows = self._slipped(page, saved["last_id"], rows[0]["id"] if rows else math.inf) + rows
        if rows:
            saved["last_id"] = rows[-1]["id"]
        return Fetched([self._contact(row) for row in rows], page + 1 if more else None)

    def _page(self, page: int) -> tuple[list[Data], bool]:
        return self.context.service.rows("GET", "contacts", query={"page": page, "limit": PAGE, "order[id]": "asc"})

    def _slipped(self, page: int, last_id: int, next_id: float) -> list[Data]:
        """The contacts between two ids, which deletions have moved onto pages that were already read."""
        found: dict[int, Data] = {}
        while page > 1 and next_id > last_id + 1:
            page -= 1
            rows, _more = self._page(page)
            found |= {row["id"]: row for row in rows if last_id < row["id"] < next_id}
            next_id = min(next_id, rows[0]["id"]) if rows else next_id
        return [found[number] for number in sorted(found)]

    def _contact(self, row: Data) -> Arrival:
        fields = {"responsible": row.get("responsible_user_id")}
        for name in ("name", "first_name", "last_name", *self.config["extra_fields"]):
            value = row.get(name, ", ".join(map(as_text, custom_values(row, name))))
            fields[f"field_{name}" if name.isdecimal() else name] = value
        return crm.listed_contact(row["id"], custom_values(row, "PHONE"), custom_values(row, "EMAIL"), fields)
