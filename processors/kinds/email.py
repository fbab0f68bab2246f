from typing import Any

from django import forms
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from processors import kept_files
from processors.contract import Item, Receipt
from processors.failures import Invalid
from processors.fields import TemplateField
from processors.kinds.shared import attachments, mail
from processors.net import html_text
from processors.templates import in_header, in_html

# A mail is put together in memory, and few servers take even this much.
LARGEST_TOTAL = 2 * kept_files.LARGEST


class EmailForm(mail.MailForm):
    field_order = ["to", "subject", "body", "html", "attachments", "connection"]

    body = TemplateField(label=_("Text"), required=False, widget=forms.Textarea(attrs={"rows": 6}))
    html = TemplateField(
        label=_("HTML"),
        required=False,
        widget=forms.Textarea(attrs={"rows": 4}),
        help_text=_("Values are escaped. With no text, the plain part is made from this."),
    )
    attachments = attachments.AttachmentsField()

    def clean(self) -> dict[str, Any]:
        if not self.errors and not (self.cleaned_data["body"] or self.cleaned_data["html"]):
            self.add_error("body", _("Write a text, or HTML, or both."))
        return self.cleaned_data


class Email(mail.MailSend):
    name = "email"
    title = _("E-mail")
    help = _("Sends a mail for each record, once.")
    form = EmailForm
    summary_fields = ("to", "subject")

    def prepare(self, item: Item) -> dict[str, Any]:
        markup = item.text(self.config["html"], in_html)
        letter: dict[str, Any] = {
            "to": mail.recipients(item, self.config["to"]),
            "subject": in_header(item.text(self.config["subject"])),
            "text": item.text(self.config["body"]) or html_text.plain(markup),
            "html": markup,
        }
        files = attachments.chosen(item, self.config["attachments"])
        return {**letter, "attachments": files} if files else letter

    def send(self, payload: dict[str, Any], key: str) -> Receipt:
        files, room = [], LARGEST_TOTAL
        for value in payload.get("attachments", []):
            file = kept_files.load(value)
            room -= len(file.content)
            if room < 0:
                raise Invalid(gettext("The attachments are over 50 MB together."))
            files.append((file.name, file.content, file.type))
        return self.post(payload, key, files)
