from typing import Any

from django import forms
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from processors import kept_files
from processors.contract import Context, Item, Receipt, Send
from processors.failures import Invalid
from processors.fields import ConnectionField, TemplateField
from processors.kinds.shared import attachments
from processors.sends import SendForm
from processors.services.telegram import Telegram
from storage.text import storable

LONGEST_TEXT = 4096
LONGEST_CAPTION = 1024


class TelegramMessageForm(SendForm):
    field_order = ["connection", "chat", "text", "attachments"]

    connection = ConnectionField("telegram")
    chat = TemplateField(label=_("Chat"), help_text=_("The chat's id, or a channel's @name."))
    text = TemplateField(
        label=_("Text"),
        widget=forms.Textarea(attrs={"rows": 6}),
        help_text=_("Plain text, of 4,096 characters at most. An emoji counts as two or more."),
    )
    attachments = attachments.AttachmentsField()


class TelegramMessage(Send):
    name = "telegram"
    title = _("Telegram message")
    help = _("Sends a message for each record, once.")
    form = TelegramMessageForm
    summary_fields = ("chat", "text")
    context: Context[Telegram]

    def recipient(self, item: Item) -> str:
        if not (chat := item.text(self.config["chat"]).strip().lower()):
            raise Invalid(gettext("The chat is empty."))
        return chat

    def prepare(self, item: Item) -> dict[str, Any]:
        text = storable(item.text(self.config["text"])).strip()
        files = attachments.chosen(item, self.config["attachments"])
        if _length(text) > LONGEST_TEXT or not (text or files):
            message = gettext("The text has %(length)d characters, and Telegram takes 1 to %(limit)d.")
            raise Invalid(message % {"length": _length(text), "limit": LONGEST_TEXT})
        # Found out now, before a part of the message has gone.
        kept_files.check(files)
        # With no parse_mode, nothing in a record is taken for markup.
        payload = {"chat_id": self.recipient(item), "text": text}
        return {**payload, "attachments": files} if files else payload

    def pieces(self, payload: dict[str, Any]) -> list[dict[str, Any]]:
        """Each file is a message. The text is the first one's caption if it fits, else a message before them."""
        chat, text = payload["chat_id"], payload["text"]
        documents = [{"chat_id": chat, "text": "", "attachments": [file]} for file in payload.get("attachments", [])]
        if documents and _length(text) <= LONGEST_CAPTION:
            return [{**documents[0], "text": text}, *documents[1:]]
        return [{"chat_id": chat, "text": text}, *documents]

    def send(self, payload: dict[str, Any], key: str) -> Receipt:
        service = self.context.service
        if "attachments" in payload:
            [value] = payload["attachments"]
            sent = service.send_document(payload["chat_id"], payload["text"], kept_files.load(value))
        else:
            sent = service.ask("sendMessage", payload)
        return Receipt(str(sent.get("message_id", "")))


def _length(text: str) -> int:
    """In UTF-16 units, as Telegram counts."""
    return len(text.encode("utf-16-le")) // 2
