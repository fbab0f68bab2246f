"""What the kinds that send mail share: their settings, recipients, and putting a mail together."""

import html
import re
from collections.abc import Sequence
from email.encoders import encode_base64
from email.mime.base import MIMEBase
from typing import Any
from urllib.parse import urlsplit

from django import forms
from django.conf import settings
from django.core import mail
from django.core.exceptions import ValidationError
from django.core.mail.backends.smtp import EmailBackend
from django.core.validators import validate_email
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from processors.contract import Context, Item, Outcome, Receipt, Send
from processors.failures import Invalid
from processors.fields import ConnectionField, TemplateField
from processors.sends import SendForm
from processors.services import smtp
from processors.services.smtp import Smtp
from processors.templates import in_header
from storage.text import digest, dumps, storable

# File name, content, MIME type.
Attachment = tuple[str, bytes, str]
_ENTRY = re.compile(r'(?:"[^"]*"|[^,;])+')
_NAMED = re.compile(r"[^<>\n]*<([^<>]+)>")


class MailForm(SendForm):
    to = TemplateField(
        label=gettext_lazy("To"), help_text=gettext_lazy("One address, or several with commas between them.")
    )
    subject = TemplateField(label=gettext_lazy("Subject"))
    connection = ConnectionField("smtp", required=False, help_text=gettext_lazy("The server in EMAIL_URL if empty."))
    test_to = forms.EmailField(
        label=gettext_lazy("Test address"),
        required=False,
        help_text=gettext_lazy(
            "While set, every mail goes here instead, marked as a test. No real once key is used up, "
            "but the records finish: they are sent for real only if their source admits them again."
        ),
    )


class MailSend(Send):
    """Its form extends MailForm."""

    context: Context[Smtp | None]

    @property
    def dry_run_note(self) -> str:
        note = _("The test address is set, so mail goes to %(to)s only.")
        return note % {"to": self.config["test_to"]} if self.config["test_to"] else ""

    @property
    def key_prefix(self) -> str:
        # The settings are part of it, so that a mail can be tested again once it has been edited.
        # Stored keys were made before there was an `attachments` setting.
        config = {name: value for name, value in self.config.items() if value or name != "attachments"}
        tester = config["test_to"]
        return f"[test {tester} {digest(dumps(config))[:6]}] " if tester else ""

    def recipient(self, item: Item) -> str:
        return once_key(recipients(item, self.config["to"]))

    def post(self, letter: dict[str, Any], key: str, files: Sequence[Attachment] = ()) -> Receipt:
        """Sends `letter`, to the test address alone if one is set."""
        if tester := self.config["test_to"]:
            notice = _("This is a test. The real mail would go to %(to)s.") % {"to": ", ".join(letter["to"])}
            letter = {
                "to": [tester],
                "subject": _("[Test] %(subject)s") % {"subject": letter["subject"]},
                "text": f"{notice}\n\n{letter['text']}",
                "html": letter["html"] and f"<p>{html.escape(notice)}</p>\n{letter['html']}",
            }
        return send(self.context.service, letter, key, files)

    def after(self, item: Item, receipt: Receipt) -> Outcome:
        tester = self.config["test_to"]
        return Outcome(note=_("Sent as a test, to %(to)s only.") % {"to": tester} if tester else "")


def recipients(item: Item, source: str) -> list[str]:
    """The addresses that the template `source` gives: a list, or text with commas or semicolons."""
    value = item.fill(source)
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value or "")
    # Not `getaddresses`, which finds some address in almost anything.
    entries = filter(None, (entry.strip() for entry in _ENTRY.findall(text)))
    addresses = [named[1].strip() if (named := _NAMED.fullmatch(entry)) else entry for entry in entries]
    try:
        for address in addresses or [""]:
            validate_email(address)
    except ValidationError:
        raise Invalid(_("to: “%(value)s” is not a valid e-mail address.") % {"value": text[:80]}) from None
    return list(dict.fromkeys(addresses))


def once_key(addresses: Sequence[str]) -> str:
    return ", ".join(sorted({address.casefold() for address in addresses}))


def send(service: Smtp | None, letter: dict[str, Any], key: str, files: Sequence[Attachment] = ()) -> Receipt:
    """`letter` has `to`, `subject`, `text` and `html`. With no `service` it goes through EMAIL_URL."""
    message_id = f"<{key}@{urlsplit(settings.SLUICE_URL).hostname}>"
    message = mail.EmailMultiAlternatives(
        in_header(letter["subject"]),
        storable(letter["text"]),
        (service and service.config["sender"]) or settings.DEFAULT_FROM_EMAIL,
        letter["to"],
        headers={"Message-ID": message_id, "Auto-Submitted": "auto-generated"},
    )
    for file in files:
        message.attach(_part(*file))
    if letter["html"]:
        message.attach_alternative(storable(letter["html"]), "text/html")
    if service:
        service.before_call()
    backend = service.backend() if service else mail.get_connection()
    if isinstance(backend, EmailBackend):
        smtp.deliver(backend, message)
    else:
        backend.send_messages([message])
    return Receipt(message_id)


def _part(name: str, content: bytes, content_type: str) -> MIMEBase:
    """Always in base64. Django would send a text file as text, which changes its line ends."""
    main_type, subtype = content_type.split("/")
    if main_type in ("message", "multipart"):
        # These may not be in base64.
        main_type, subtype = "application", "octet-stream"
    part = MIMEBase(main_type, subtype)
    part.set_payload(content)
    encode_base64(part)
    if main_type == "text" and _is_utf8(content):
        part.set_param("charset", "utf-8")
    part.add_header("Content-Disposition", "attachment", filename=name)
    return part


def _is_utf8(content: bytes) -> bool:
    return content.decode(errors="ignore").encode() == content
