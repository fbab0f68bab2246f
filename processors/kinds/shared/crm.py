"""What the CRM kinds share: their settings, their keys, and the fields of a listed contact."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, ClassVar

from django import forms
from django.utils.translation import gettext_lazy as _

from processors import paths
from processors.contract import Arrival, Item, Outcome, Receipt, Upsert
from processors.failures import Invalid, Unavailable
from processors.fields import TemplateField
from processors.forms import SettingsForm
from processors.paths import Data
from processors.templates import as_text
from processors.values import numbers

# A CRM may cut a longer key short, and would then never find it.
LONGEST_KEY = 240
PERSON = ("first_name", "last_name", "phone", "email")
SALE = ("title", "amount", "contact_id")
SETTINGS = {"contact": PERSON, "deal": SALE, "lead": PERSON + SALE}
# The ways to reach a contact. A contact may have several of each, and may be keyed by one.
CHANNELS = ("phone", "email")
ENTITIES = [("deal", _("Deal")), ("contact", _("Contact"))]


def _optional(label: Any, help_text: Any = "") -> TemplateField:
    return TemplateField(label=label, required=False, help_text=help_text)


class CrmForm(SettingsForm):
    field_order = ["connection", "entity", "key", "key_field", *PERSON, *SALE, "responsible", "fields", "save_as"]

    key = _optional(
        _("Key"),
        _("The record's key if empty. If it is a contact's phone or e-mail, one that the CRM already has is used."),
    )
    first_name = _optional(_("First name"))
    last_name = _optional(_("Last name"))
    phone = _optional(_("Phone"), _("Such as {{ phone }}"))
    email = _optional(_("E-mail"), _("If some records have none: {{ email | default: '' }}"))
    title = _optional(_("Title"))
    amount = _optional(_("Amount"))
    contact_id = _optional(_("Contact to link"), _("The id that a contact step saved, such as {{ contact_id }}"))
    responsible = _optional(_("Responsible manager"), _("The manager's id in the CRM."))
    save_as = forms.CharField(label=_("Save the id as"), required=False, help_text=_("A field's name."))

    def clean(self) -> dict[str, Any]:
        entity = self.cleaned_data.get("entity")
        if not entity:
            return self.cleaned_data
        for name in PERSON + SALE:
            if not self.cleaned_data.get(name) or name in SETTINGS[entity]:
                continue
            if name in SALE:
                self.add_error(name, _("It belongs to a deal step."))
            else:
                self.add_error(name, _("It belongs to a contact step. Link that contact with `contact_id`."))
        return self.cleaned_data


def one_spelling(channel: str, value: Any) -> str:
    """A phone or an e-mail address in one form. It is stored in the CRM as a key, so it must never change."""
    text = as_text(value).strip().lower()
    if channel == "email":
        return text
    digits = re.sub(r"[^0-9]", "", text)
    if len(digits) == 11 and digits.startswith("8") and not text.startswith("+"):
        digits = f"7{digits[1:]}"
    return f"+{digits}" if digits else ""


def is_held(channel: str, value: Any, held: Sequence[Any]) -> bool:
    return one_spelling(channel, value) in [one_spelling(channel, other) for other in held]


def as_sent(channel: str, value: Any, held: Sequence[Any]) -> Any:
    """For read-back: the CRM may hold other phones, addresses or contacts beside the one that was sent."""
    return value if is_held(channel, value, held) else ", ".join(map(as_text, held))


def as_id(name: str, value: Any) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text := as_text(value).strip()):
        raise Invalid(_("`%(name)s` must be an id, not “%(value)s”.") % {"name": name, "value": text[:80]})
    return int(text)


def amount(value: Any) -> Decimal:
    if (found := numbers.number(value)) is None:
        raise Invalid(_("The amount “%(value)s” is not a number.") % {"value": as_text(value)[:80]})
    return found


def listed_contact(remote_id: Any, phones: Sequence[Any], emails: Sequence[Any], more: Data) -> Arrival:
    phones, emails = [phone for phone in phones if phone], [email for email in emails if email]
    data = {"id": remote_id, "phone": next(iter(phones), ""), "email": next(iter(emails), ""), **more}
    flat = {name: as_text(value) for name, value in data.items()}
    return Arrival({**flat, "phones": phones, "emails": emails}, key=flat["id"])


class CrmUpsert(Upsert):
    """The payload is flat: the vendor's field names, with `phone`, `email` and `contact_id` beside them."""

    target_fields: ClassVar[tuple[str, ...]] = ("entity",)
    lookup_fields = ("key_field",)
    key_settings = ("key",)
    # The vendor's name for each setting that has one.
    names: ClassVar[dict[str, str]]

    def key(self, item: Item) -> str:
        key = self._raw_key(item)
        if not key:
            raise Invalid(_("The key is empty."))
        if len(key) > LONGEST_KEY:
            raise Invalid(_("The key is over %(most)s characters.") % {"most": LONGEST_KEY})
        return one_spelling(channel, key) if (channel := self.channel(item)) else key

    def channel(self, item: Item) -> str:
        """`phone` or `email`, if that is what the contact is keyed by."""
        if self.config["entity"] != "contact" or not self.key_template():
            return ""
        key = self._raw_key(item)
        for name in CHANNELS:
            if one_spelling(name, key) and item.key_text(self.config[name]).strip() == key:
                return name
        return ""

    def key_template(self) -> str:
        return str(self.config["key"])

    def _raw_key(self, item: Item) -> str:
        return item.key_text(source).strip() if (source := self.key_template()) else item.key

    def prepare(self, item: Item) -> Data:
        payload = item.fill(self.config["fields"])
        for name in (*SETTINGS[self.config["entity"]], "responsible"):
            if text := item.text(self.config[name]).strip():
                payload[self.names.get(name, name)] = self._typed(item, name, text)
        # A form's empty box must not wipe what a manager has typed.
        return {name: value for name, value in payload.items() if not paths.is_blank(value)}

    def _typed(self, item: Item, name: str, text: str) -> Any:
        if name == "amount":
            return numbers.as_json(amount(item.fill(self.config[name])))
        return as_id(name, text) if name in ("contact_id", "responsible") else text

    def after(self, item: Item, receipt: Receipt) -> Outcome:
        if not (name := self.config["save_as"]):
            return Outcome()
        if not receipt.remote_id:
            # Superseded by a record whose reply was lost. Going on now would leave the deal without its contact.
            raise Unavailable(_("The CRM's id for this key is not known yet."), called=False)
        return Outcome({**item.data, name: receipt.remote_id})
