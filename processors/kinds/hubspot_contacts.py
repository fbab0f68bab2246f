from typing import Any

from django.utils.translation import gettext_lazy as _

from processors import paths
from processors.contract import Context
from processors.failures import unclear_reply
from processors.fields import ConnectionField, ListField
from processors.kinds.shared import crm
from processors.paging import Fetched, PagedSource
from processors.paths import Data
from processors.services.hubspot import HubSpot
from processors.sources import SourceForm

PAGE = 100
NAMES = {"first_name": "firstname", "last_name": "lastname", "responsible": "hubspot_owner_id"}


class HubSpotContactsForm(SourceForm):
    field_order = ["connection", "extra_fields"]

    connection = ConnectionField("hubspot")
    extra_fields = ListField(label=_("More fields"), required=False, help_text=_("Such as company or jobtitle."))


class HubSpotContacts(PagedSource):
    name = "hubspot_contacts"
    title = _("HubSpot contacts")
    help = _("Lists contacts, each with id, first_name, last_name, phone, email, phones, emails and responsible.")
    form = HubSpotContactsForm
    summary_fields = ("connection",)
    context: Context[HubSpot]

    def fetch(self, cursor: Any, saved: Data) -> Fetched:
        names = {name: name for name in self.config["extra_fields"]} | NAMES
        query = {"limit": PAGE, "properties": ",".join(["phone", "mobilephone", "email", *names.values()])}
        content = self.context.service.objects("GET", "contacts", query=query | ({"after": cursor} if cursor else {}))
        if not isinstance(content.get("results"), list):
            raise unclear_reply()
        contacts = []
        for row in content["results"]:
            held = row.get("properties") or {}
            phones = [held.get("phone"), held.get("mobilephone")]
            fields = {ours: held.get(theirs) for ours, theirs in names.items()}
            contacts.append(crm.listed_contact(row["id"], phones, [held.get("email")], fields))
        after = paths.find(content, "paging.next.after")
        return Fetched(contacts, None if paths.is_blank(after) else after)
