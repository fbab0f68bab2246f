from typing import Any

from django.utils.translation import gettext_lazy as _

from processors import paths
from processors.contract import Arrival, Context
from processors.failures import unclear_reply
from processors.fields import ConnectionField, ListField
from processors.kinds.shared import crm
from processors.paging import Fetched, PagedSource
from processors.paths import Data
from processors.services.bitrix24 import PAGE, TYPES, Bitrix24, channel_values
from processors.sources import SourceForm


class Bitrix24ContactsForm(SourceForm):
    field_order = ["connection", "extra_fields"]

    connection = ConnectionField("bitrix24")
    extra_fields = ListField(label=_("More fields"), required=False, help_text=_("Such as post or UF_CRM_123."))


class Bitrix24Contacts(PagedSource):
    name = "bitrix24_contacts"
    title = _("Bitrix24 contacts")
    help = _("Lists contacts, each with id, first_name, last_name, phone, email, phones, emails and responsible.")
    form = Bitrix24ContactsForm
    summary_fields = ("connection",)
    context: Context[Bitrix24]

    def fetch(self, cursor: Any, saved: Data) -> Fetched:
        has_custom_fields = any(name.startswith("UF_") for name in self.config["extra_fields"])
        # By id and not by offset, so that a contact deleted meanwhile hides no other. Only "*" gives phones.
        wanted = {"select": ["*"], "order": {"id": "ASC"}, "filter": {">id": cursor or 0}, "start": -1}
        wanted |= {"entityTypeId": TYPES["contact"], "useOriginalUfNames": "Y" if has_custom_fields else "N"}
        rows = paths.child(self.context.service.ask("crm.item.list", wanted), "items")
        if not isinstance(rows, list):
            raise unclear_reply()
        return Fetched([self._contact(row) for row in rows], rows[-1]["id"] if len(rows) >= PAGE else None)

    def _contact(self, row: Data) -> Arrival:
        fields = {name: row.get(name) for name in self.config["extra_fields"]}
        fields |= {"first_name": row.get("name"), "last_name": row.get("lastName")}
        fields |= {"responsible": row.get("assignedById")}
        return crm.listed_contact(row["id"], channel_values(row, "phone"), channel_values(row, "email"), fields)
