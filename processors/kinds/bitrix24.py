from collections.abc import Sequence
from datetime import timedelta
from typing import Any, Literal

from django import forms
from django.utils.translation import gettext_lazy as _

from processors import paths
from processors.contract import Context, Item, Receipt, Write
from processors.failures import Invalid, NotFound, unclear_reply
from processors.fields import ConnectionField, MappingField
from processors.kinds.shared import batch_calls, crm
from processors.paths import Data
from processors.services.base import origin
from processors.services.bitrix24 import PAGE, TYPES, Bitrix24, Command, channel_values
from storage.text import digest

ORIGINATOR = "sluice"
# Over twice the slowest write in the vendor's sample replies.
SLOWEST_WRITE = timedelta(seconds=10)


class Bitrix24Form(crm.CrmForm):
    connection = ConnectionField("bitrix24")
    entity = forms.ChoiceField(
        label=_("What to write"),
        choices=[("lead", _("Lead")), *crm.ENTITIES],
        help_text=_("A portal in simple CRM mode has no leads: write deals."),
    )
    fields = MappingField(  # type: ignore[assignment]
        label=_("Other fields"),
        required=False,
        nested=True,
        help_text=_("By their API names, such as comments, stageId or UF_CRM_123. Bitrix24 ignores unknown names."),
    )


class Bitrix24Upsert(crm.CrmUpsert):
    name = "bitrix24"
    title = _("Bitrix24")
    help = _("Creates or updates a lead, deal or contact in the Bitrix24 CRM, one for each key.")
    form = Bitrix24Form
    summary_fields = ("entity",)
    context: Context[Bitrix24]
    # Half of what a batch holds, since its commands run one by one.
    part_size = 25
    names = {"first_name": "name", "last_name": "lastName", "amount": "opportunity", "responsible": "assignedById"}

    @property
    def target(self) -> str:
        # A new webhook on the same portal leads to the same records.
        service = self.context.service
        return digest(self.name, service.connection.pk, *origin(service.config["url"]), self.config["entity"])

    def doubt(self, writes: int) -> timedelta:
        # A portal goes on with a batch after we have stopped waiting for it.
        return super().doubt(writes) + writes * SLOWEST_WRITE

    def prepare(self, item: Item) -> Data:
        payload = super().prepare(item)
        return {name: _yes_or_no(value) for name, value in payload.items()}

    def find_many(self, items: Sequence[Item]) -> list[Any]:
        answers = self.context.service.batch([self._search(item) for item in items])
        found = [
            answer if isinstance(answer, Exception) else self._found(item, answer)
            for item, answer in zip(items, answers, strict=True)
        ]
        # A search by phone or e-mail gives bare ids, so each contact is read to see that it is the right one.
        with_ids = [place for place, answer in enumerate(found) if answer and isinstance(answer, str)]
        places = [place for place in with_ids if self.channel(items[place])]
        contacts = self.context.service.batch([self._command("get", id=found[place]) for place in places])
        for place, contact in zip(places, map(_row, contacts), strict=True):
            found[place] = contact if isinstance(contact, Exception) else self._checked(items[place], contact)
        return found

    def _checked(self, item: Item, contact: Data) -> str | Exception:
        channel = self.channel(item)
        held = [crm.one_spelling(channel, value) for value in channel_values(contact, channel)]
        # The portal may hold a phone without its country's code.
        ending = slice(-10, None) if channel == "phone" else slice(None)
        if self.key(item).lstrip("+")[ending] in [value.lstrip("+")[ending] for value in held]:
            return str(contact["id"])
        problem = _("The search in Bitrix24 gave contact %(id)s, who has another phone or e-mail address.")
        return Invalid(problem % {"id": contact["id"]})

    def confirm_missing(self, items: Sequence[Item]) -> list[Literal[True] | Exception]:
        if self.context.service.hides_records(self.config["entity"]):
            raise Invalid(
                _(
                    "Bitrix24 may already have this record, among those hidden from the webhook's user. "
                    "Let that user read all CRM records, and then reprocess it."
                )
            )
        return [True] * len(items)

    def _search(self, item: Item) -> Command:
        if channel := self.channel(item):
            key = self.key(item)
            spellings = [key, item.text(self.config[channel]).strip()]
            if channel == "phone" and key.startswith("+7"):
                # To the portal, +7 900 and 8 900 are different phones.
                spellings.append(f"8{key[2:]}")
            spellings = list(dict.fromkeys(spellings))
            return "crm.duplicate.findbycomm", {"entity_type": "CONTACT", "type": channel.upper(), "values": spellings}
        wanted = {"=originatorId": ORIGINATOR, "=originId": self.key(item)}
        return self._command("list", select=["id", "originatorId", "originId"], filter=wanted)

    def _found(self, item: Item, answer: Any) -> str | Exception:
        if self.channel(item):
            if answer in ([], {}):
                return ""
            ids = paths.child(answer, "CONTACT")
            return str(min(ids, key=int, default="")) if isinstance(ids, list) else unclear_reply()
        if not isinstance(rows := paths.child(answer, "items"), list):
            return unclear_reply()
        # The portal's database ignores case, and keys do not.
        for row in rows:
            if (row.get("originatorId"), row.get("originId")) == (ORIGINATOR, self.key(item)):
                return str(row["id"])
        if len(rows) >= PAGE:
            return Invalid(_("Bitrix24 ignored the search's filter, so there is no telling whether it has this key."))
        return ""

    def create_many(self, writes: Sequence[Write]) -> list[Any]:
        commands = []
        for write in writes:
            fields = {**_fields(write.payload, {}), "originatorId": ORIGINATOR, "originId": self.key(write.item)}
            if self.config["entity"] == "contact" and not {"name", "lastName"} & set(fields):
                # A new contact needs a name. A default in the settings would also replace a known contact's.
                fields["name"] = self.key(write.item)
            commands.append(self._command("add", fields=fields))
        return self._write(commands)

    def update_many(self, writes: Sequence[Write]) -> list[Any]:
        # Read first: Bitrix24 adds a phone again even if it has the same one.
        answers = self.context.service.batch([self._command("get", id=write.remote_id) for write in writes])
        commands: list[Any] = []
        for write, held in zip(writes, map(_row, answers), strict=True):
            if isinstance(held, Exception):
                commands.append(held)
                continue
            fields = _fields(write.payload, held)
            if "fm" in fields:
                fields["fm"] = {f"n{place}": entry for place, entry in enumerate(fields["fm"])}
            if fields:
                commands.append(self._command("update", id=write.remote_id, fields=fields))
            else:
                # With nothing to change, a read stands in for the write and gives the same id.
                commands.append(self._command("get", id=write.remote_id))
        return batch_calls.then(commands, self._write)

    def fetch(self, item: Item, remote_id: str) -> Data | None:
        try:
            held = _row(self.context.service.ask(*self._command("get", id=remote_id)))
        except NotFound:
            return None
        if isinstance(held, Exception):
            raise held
        sent = self.prepare(item)
        lists = {name: channel_values(held, name) for name in crm.CHANNELS} | {"contact_id": held.get("contactIds")}
        return held | {name: crm.as_sent(name, sent.get(name), values or []) for name, values in lists.items()}

    def _write(self, commands: Sequence[Command]) -> list[Any]:
        rows = map(_row, self.context.service.batch(commands))
        return [row if isinstance(row, Exception) else Receipt(str(row["id"])) for row in rows]

    def _command(self, verb: str, **parameters: Any) -> Command:
        if any(name.startswith("UF_") for name in self.config["fields"]):
            parameters["useOriginalUfNames"] = "Y"
        return f"crm.item.{verb}", {"entityTypeId": TYPES[self.config["entity"]], **parameters}


def _yes_or_no(value: Any) -> Any:
    """Bitrix24 writes true and false as letters. Any other value stays."""
    if not isinstance(value, bool):
        return value
    return "Y" if value else "N"


def _row(answer: Any) -> Data | Exception:
    if isinstance(answer, Exception):
        return answer
    row = paths.child(answer, "item")
    return row if isinstance(row, dict) and row.get("id") else unclear_reply()


def _fields(payload: Data, held: Data) -> Data:
    """`payload` as Bitrix24 takes it, without the phone, address or contact that it already holds."""
    fields = {name: value for name, value in payload.items() if name not in (*crm.CHANNELS, "contact_id")}
    added = [
        {"typeId": name.upper(), "valueType": "WORK", "value": payload[name]}
        for name in crm.CHANNELS
        if name in payload and not crm.is_held(name, payload[name], channel_values(held, name))
    ]
    if added:
        fields["fm"] = added
    linked = [int(contact) for contact in held.get("contactIds") or []]
    if "contact_id" in payload and payload["contact_id"] not in linked:
        fields["contactIds"] = [*linked, payload["contact_id"]]
    return fields
