from collections.abc import Sequence
from datetime import datetime, time
from decimal import ROUND_HALF_UP
from functools import cached_property, partial
from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from processors import paths
from processors.contract import Context, Item, Receipt, Write
from processors.failures import Failure, Invalid, NotFound, unclear_reply
from processors.fields import ConnectionField, MappingField
from processors.kinds.shared import batch_calls, crm
from processors.paths import Data
from processors.services.amocrm import PAGE, AmoCrm, custom_entries, custom_values
from processors.values import dates

MOST_SEARCH_PAGES = 20
# The search needs three characters, and looks in every field: a bare "7" would match half the account.
KEY_PREFIX = "sluice-"
DAY_TYPES = ("date", "birthday")
DAY_SECONDS = 24 * 3600


class AmoCrmForm(crm.CrmForm):
    connection = ConnectionField("amocrm")
    entity = forms.ChoiceField(
        label=_("What to write"),
        choices=crm.ENTITIES,
        help_text=_("amoCRM has no separate leads: what its API and Kommo call a lead is a deal."),
    )
    key_field = forms.IntegerField(
        label=_("Key field"),
        required=False,
        min_value=1,
        help_text=_("The id of a custom text field for the key. A contact keyed by phone or e-mail needs none."),
    )
    fields = MappingField(  # type: ignore[assignment]
        label=_("Other fields"),
        required=False,
        help_text=_("Such as pipeline_id and status_id. Name a custom field by its id, or by a code like UTM_SOURCE."),
    )

    def clean(self) -> dict[str, Any]:
        values = super().clean()
        by_channel = values.get("key") and values["key"] in (values.get("phone"), values.get("email"))
        if not (values.get("key_field") or by_channel or "key_field" in self.errors):
            self.add_error("key_field", _("It is needed, unless `key` is the same as `phone` or `email`."))
        return values


class AmoCrmUpsert(crm.CrmUpsert):
    name = "amocrm"
    title = _("amoCRM or Kommo")
    help = _("Creates or updates a deal or contact in amoCRM, one for each key. Amounts are rounded to whole numbers.")
    form = AmoCrmForm
    summary_fields = ("entity",)
    context: Context[AmoCrm]
    part_size = 50
    names = {"title": "name", "amount": "price", "responsible": "responsible_user_id"}

    @property
    def path(self) -> str:
        return "leads" if self.config["entity"] == "deal" else "contacts"

    def prepare(self, item: Item) -> Data:
        payload = super().prepare(item)
        if "price" in payload:
            payload["price"] = int(crm.amount(payload["price"]).to_integral_value(ROUND_HALF_UP))
        return {name: crm.as_id(name, value) if name.endswith("_id") else value for name, value in payload.items()}

    def find_many(self, items: Sequence[Item]) -> list[Any]:
        return batch_calls.in_turn(self.find, items)

    def find(self, item: Item) -> str:
        key, channel = self.key(item), self.channel(item)
        if not (channel or self.config["key_field"]):
            raise Invalid(_("The key is not a phone number or an e-mail address."))
        # People write a country's code in several ways, so a phone is sought without it.
        text = {"phone": key[1:][-10:], "email": key, "": KEY_PREFIX + key}[channel]
        for page in range(1, MOST_SEARCH_PAGES + 1):
            query = {"query": text, "limit": PAGE, "page": page, "order[id]": "asc"}
            rows, more = self.context.service.rows("GET", self.path, query=query)
            for row in rows:
                # The search matches parts of any field.
                held = custom_values(row, channel.upper() or str(self.config["key_field"]))
                is_match = crm.is_held(channel, key, held) if channel else text in held
                if is_match:
                    return str(row["id"])
            if not more:
                return ""
        raise Invalid(_("Too many records in amoCRM contain this key to tell whether one has it. Use a longer key."))

    def create_many(self, writes: Sequence[Write]) -> list[Any]:
        bodies = batch_calls.in_turn(self._new_body, writes)
        return self._write_all("POST", bodies)

    def _new_body(self, write: Write) -> Data:
        key_field = self.config["key_field"]
        mark = {str(key_field): KEY_PREFIX + self.key(write.item)} if key_field else {}
        body = _body(self._with_unix_times(write.payload) | mark, {})
        if "contact_id" in write.payload:
            body["_embedded"] = {"contacts": [{"id": write.payload["contact_id"]}]}
        return body

    def _changed_body(self, write: Write, held: Data | None) -> Data:
        if held is None:
            raise NotFound(_("amoCRM no longer has this record."))
        return {**_body(self._with_unix_times(write.payload), held), "id": int(write.remote_id)}

    @cached_property
    def _field_types(self) -> dict[str, str]:
        return self.context.service.field_types(self.path)

    def _date_type(self, name: str, value: Any) -> str:
        """The field's type, if `value` is a date as people write it and the field takes a Unix time."""
        if not dates.readings(value):
            return ""
        if not _is_custom(name):
            return "date_time" if name.endswith("_at") else ""
        field_type = self._field_types.get(name, "")
        return field_type if field_type in (*DAY_TYPES, "date_time") else ""

    def _with_unix_times(self, payload: Data) -> Data:
        return {
            name: self._unix_time(name, value) if self._date_type(name, value) else value
            for name, value in payload.items()
        }

    def _unix_time(self, name: str, value: str) -> int:
        when, *others = dates.readings(value)
        if others:
            problem = _("%(field)s: “%(left)s” can be read in two ways. Put a validate step first.")
            raise Invalid(problem % {"field": name, "left": value})
        if self._date_type(name, value) in DAY_TYPES:
            # Noon is the same day in the account's zone, which may not be ours.
            when = datetime.combine(when, time(12))
        return int(dates.as_moment(when, self.context.zone).timestamp())

    def _date_as_sent(self, name: str, value: str, held: Any) -> Any:
        """For read-back. amoCRM gives a Unix time, and of a day it may keep only the start."""
        if not isinstance(held, int):
            return held
        leeway = DAY_SECONDS if self._date_type(name, value) in DAY_TYPES else 1
        if 0 <= self._unix_time(name, value) - held < leeway:
            return value
        return datetime.fromtimestamp(held, self.context.zone).isoformat()

    def update_many(self, writes: Sequence[Write]) -> list[Any]:
        # Read first: an update replaces all of a contact's phones, and cannot link a contact.
        held = self._read([write.remote_id for write in writes])
        bodies = batch_calls.in_turn(lambda write: self._changed_body(write, held.get(write.remote_id)), writes)
        answers = self._write_all("PATCH", bodies)
        unlinked = [
            place
            for place, write in enumerate(writes)
            if isinstance(answers[place], Receipt)
            and "contact_id" in write.payload
            and write.payload["contact_id"] not in _contacts(held[write.remote_id])
        ]
        links = batch_calls.in_turn(self._link, [writes[place] for place in unlinked])
        for place, answer in zip(unlinked, links, strict=True):
            if isinstance(answer, Failure):
                # The deal itself was written.
                answer.faint_doubt = True
            answers[place] = answer
        return answers

    def fetch(self, item: Item, remote_id: str) -> Data | None:
        if not (row := self._read([remote_id]).get(remote_id)):
            return None
        held = dict(row)
        for name, value in self.prepare(item).items():
            if name in crm.CHANNELS:
                held[name] = crm.as_sent(name, value, custom_values(row, name.upper()))
            elif name == "contact_id":
                held[name] = crm.as_sent(name, value, _contacts(row))
            elif _is_custom(name):
                held[name] = next(iter(custom_values(row, name)), None)
            if self._date_type(name, value):
                held[name] = self._date_as_sent(name, value, held.get(name))
        return held

    def _read(self, ids: Sequence[str]) -> dict[str, Data]:
        query: Data = {"filter[id][]": ids, "limit": PAGE}
        if self.path == "leads":
            query["with"] = "contacts"
        rows, _more = self.context.service.rows("GET", self.path, query=query)
        return {str(row["id"]): row for row in rows}

    def _write_all(self, method: str, bodies: Sequence[Any]) -> list[Any]:
        """A record whose body could not be made has a failure in `bodies`, and keeps it as its answer."""
        write = partial(self._write, method)
        return batch_calls.then(bodies, lambda good: batch_calls.splitting(write, good))

    def _write(self, method: str, bodies: Sequence[Data]) -> list[Any]:
        numbered = [{**body, "request_id": str(place)} for place, body in enumerate(bodies)]
        rows, _more = self.context.service.rows(method, self.path, json=numbered)
        by = "id" if method == "PATCH" else "request_id"
        ids = {str(row.get(by)): row.get("id") for row in rows}
        found = [ids.get(str(body[by])) for body in numbered]
        return [Receipt(str(remote_id)) if remote_id else unclear_reply() for remote_id in found]

    def _link(self, write: Write) -> Receipt:
        link = {"to_entity_id": write.payload["contact_id"], "to_entity_type": "contacts"}
        self.context.service.rows("POST", f"leads/{write.remote_id}/link", "links", json=[link])
        return Receipt(write.remote_id)


def _is_custom(name: str) -> bool:
    return name.isdecimal() or name.isupper()


def _contacts(row: Data) -> list[int]:
    linked = paths.find(row, "_embedded.contacts")
    return [contact["id"] for contact in linked] if isinstance(linked, list) else []


def _body(payload: Data, held: Data) -> Data:
    """`payload` as amoCRM takes it. A new phone or address is added to those that the record `held`."""
    body: Data = {}
    custom: list[Data] = []
    for name, value in payload.items():
        if name in crm.CHANNELS:
            code = name.upper()
            if not crm.is_held(name, value, custom_values(held, code)):
                entries = [*custom_entries(held, code), {"value": value, "enum_code": "WORK"}]
                custom.append({"field_code": code, "values": entries})
        elif _is_custom(name):
            field = {"field_id": int(name)} if name.isdecimal() else {"field_code": name}
            custom.append({**field, "values": [{"value": value}]})
        elif name != "contact_id":
            body[name] = value
    return {**body, "custom_fields_values": custom} if custom else body
