from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from processors import paths
from processors.contract import Context, Item, Receipt, Write
from processors.failures import Failure, Invalid, NotFound, unclear_reply
from processors.fields import ConnectionField, MappingField
from processors.kinds.shared import batch_calls, crm
from processors.paths import Data
from processors.services.hubspot import HubSpot
from processors.templates import as_text

EMAILS = ("email", "hs_additional_emails")
# HubSpot moves it forward by itself, and never back, so it is written only to a new contact.
STAGE = "lifecyclestage"


class HubSpotForm(crm.CrmForm):
    connection = ConnectionField("hubspot")
    entity = forms.ChoiceField(
        label=_("What to write"),
        choices=crm.ENTITIES,
        help_text=_("For a lead, write a contact with lifecyclestage: lead. HubSpot's Leads object is not written."),
    )
    key_field = forms.CharField(
        label=_("Key field"),
        required=False,
        help_text=_("A property that requires unique values. If empty, a contact is keyed by its e-mail."),
    )
    fields = MappingField(  # type: ignore[assignment]
        label=_("Other fields"), required=False, help_text=_("By internal name, such as dealstage or company.")
    )

    def clean(self) -> dict[str, Any]:
        values = super().clean()
        by_email = values.get("email") and values.get("key") in ("", values["email"])
        if values.get("key_field") in ("", "email") and not by_email:
            self.add_error("key_field", _("It is needed, unless this is a contact keyed by its `email`."))
        return values


class HubSpotUpsert(crm.CrmUpsert):
    name = "hubspot"
    title = _("HubSpot")
    help = _("Creates or updates a deal or contact in the HubSpot CRM, one for each key.")
    form = HubSpotForm
    summary_fields = ("entity",)
    context: Context[HubSpot]
    part_size = 100
    names = {"first_name": "firstname", "last_name": "lastname", "title": "dealname", "responsible": "hubspot_owner_id"}

    @property
    def path(self) -> str:
        return f"{self.config['entity']}s"

    @property
    def key_field(self) -> str:
        return str(self.config["key_field"] or "email")

    def key_template(self) -> str:
        return str(self.config["email" if self.key_field == "email" else "key"])

    def prepare(self, item: Item) -> Data:
        return {name: as_text(value) for name, value in super().prepare(item).items()}

    def find_many(self, items: Sequence[Item]) -> list[Any]:
        return batch_calls.splitting(self._find, [self.key(item) for item in items])

    def _find(self, keys: Sequence[str]) -> list[str]:
        wanted = EMAILS if self.key_field == "email" else [self.key_field]
        rows = self.context.service.read(self.path, keys, wanted, by=self.key_field)
        ids = {key: str(row["id"]) for row in rows for key in self._keys_in(row)}
        return [ids.get(key, "") for key in keys]

    def create_many(self, writes: Sequence[Write]) -> list[Any]:
        return self._linked(writes, batch_calls.splitting(self._write, writes))

    def update_many(self, writes: Sequence[Write]) -> list[Any]:
        answers = batch_calls.splitting(self._update, writes)
        # The old id of a merged record is refused, and its key may have been lost in the merge.
        refused = [place for place, answer in enumerate(answers) if isinstance(answer, Invalid)]
        retried = batch_calls.in_turn(lambda place: self._update_merged(writes[place], answers[place]), refused)
        for place, answer in zip(refused, retried, strict=True):
            answers[place] = answer
        return self._linked(writes, answers)

    def _update_merged(self, write: Write, refusal: Invalid) -> Any:
        current = self.context.service.current_id(self.path, write.remote_id)
        if not current:
            return NotFound(refusal.message)
        return refusal if current == write.remote_id else self._update([replace(write, remote_id=current)])[0]

    def _update(self, writes: Sequence[Write]) -> list[Any]:
        if self.config["entity"] != "contact":
            return self._write(writes)
        # Read first: to write one of a contact's additional addresses would replace the primary one.
        rows = self.context.service.read(self.path, [write.remote_id for write in writes], EMAILS)
        emails = {str(row["id"]): _emails(row) for row in rows}
        answers: dict[int, Any] = {}
        changes: dict[int, Write] = {}
        for place, write in enumerate(writes):
            if write.remote_id not in emails:
                answers[place] = NotFound(_("HubSpot no longer has this record."))
                continue
            payload = {name: value for name, value in write.payload.items() if name != STAGE}
            if crm.is_held("email", payload.get("email"), emails[write.remote_id]):
                del payload["email"]
            if payload:
                changes[place] = replace(write, payload=payload)
            else:
                answers[place] = Receipt(write.remote_id)
        answers.update(zip(changes, batch_calls.splitting(self._write, list(changes.values())), strict=True))
        return [answers[place] for place in range(len(writes))]

    def _write(self, writes: Sequence[Write]) -> list[Any]:
        inputs = []
        for place, write in enumerate(writes):
            if write.remote_id:
                address = {"id": write.remote_id}
            else:
                address = {"id": self.key(write.item), "idProperty": self.key_field}
            properties = {name: value for name, value in write.payload.items() if name != "contact_id"}
            inputs.append({**address, "objectWriteTraceId": f"t{place}", "properties": properties})
        verb = "update" if writes[0].remote_id else "upsert"
        content = self.context.service.objects("POST", f"{self.path}/batch/{verb}", json={"inputs": inputs})
        return [self._answer(sent, content) for sent in inputs]

    def _answer(self, sent: Data, content: Data) -> Receipt | Failure:
        """Results come in any order, and a 207 has errors beside them."""
        trace = sent["objectWriteTraceId"]
        for row in content.get("results") or []:
            known_as = self._keys_in(row) if "idProperty" in sent else [str(row["id"])]
            if row.get("objectWriteTraceId") == trace or sent["id"] in known_as:
                return Receipt(str(row["id"]))
        for error in content.get("errors") or []:
            context = error.get("context") or {}
            if trace in context.get("objectWriteTraceId", []) or sent["id"] in context.get("ids", []):
                return self.context.service.refusal(error)
        return unclear_reply()

    def _keys_in(self, row: Data) -> list[Any]:
        return _emails(row) if self.key_field == "email" else [(row.get("properties") or {}).get(self.key_field)]

    def _linked(self, writes: Sequence[Write], answers: Sequence[Any]) -> list[Any]:
        """`answers`, after each deal that was written has been linked to its contact."""
        pairs = [
            answer if isinstance(answer, Exception) else (answer, write.payload.get("contact_id"))
            for write, answer in zip(writes, answers, strict=True)
        ]
        return batch_calls.then(pairs, lambda written: batch_calls.in_turn(self._link, written))

    def _link(self, written: tuple[Receipt, str | None]) -> Receipt:
        receipt, contact = written
        try:
            if contact:
                self._link_even_if_merged(receipt.remote_id, contact)
        except Failure as failure:
            if isinstance(failure, Invalid):
                failure = Invalid(_("The deal is written, but not linked. %(reply)s") % {"reply": failure.message})
            # An older revision must not overwrite what was written.
            failure.faint_doubt = True
            raise failure from None
        return receipt

    def _link_even_if_merged(self, deal: str, contact: str) -> None:
        try:
            self.context.service.link(deal, contact)
        except Invalid:
            current = self.context.service.current_id("contacts", contact)
            if current in ("", contact):
                raise
            self.context.service.link(deal, current)

    def fetch(self, item: Item, remote_id: str) -> Data | None:
        sent = self.prepare(item)
        contact = sent.pop("contact_id", None)
        names = [*sent, *EMAILS] if "email" in sent else list(sent)
        query = {"properties": ",".join(dict.fromkeys(names)), **({"associations": "contacts"} if contact else {})}
        try:
            row = self.context.service.objects("GET", f"{self.path}/{remote_id}", query=query)
        except NotFound:
            return None
        if not isinstance(row.get("properties"), dict):
            raise unclear_reply()
        held = dict(row["properties"])
        links = paths.find(row, "associations.contacts.results")
        linked = [link["id"] for link in links] if isinstance(links, list) else []
        if contact and contact not in linked and self.context.service.current_id("contacts", contact) in linked:
            linked.append(contact)
        held[STAGE] = sent.get(STAGE)
        held["email"] = crm.as_sent("email", sent.get("email"), _emails(row))
        held["contact_id"] = crm.as_sent("contact_id", contact, linked)
        held["phone"] = crm.as_sent("phone", sent.get("phone"), [held.get("phone")])
        return held


def _emails(row: Data) -> list[str]:
    """A contact's addresses, the primary one first."""
    held = row.get("properties") or {}
    addresses = [address for name in EMAILS for address in as_text(held.get(name)).split(";")]
    return [crm.one_spelling("email", address) for address in addresses if address.strip()]
