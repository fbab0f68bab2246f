from contextlib import suppress
from typing import Any

from django import forms
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from processors.contract import Context, Item, Receipt, Send
from processors.failures import Broken, Invalid
from processors.fields import ConnectionField, TemplateField
from processors.forms import reading_stored
from processors.models import Connection
from processors.sends import SendForm
from processors.services import slack_text
from processors.services.slack import ChannelRefused, Slack
from processors.templates import in_header, template
from storage.text import storable


class SlackMessageForm(SendForm):
    field_order = ["connection", "channel", "text"]

    connection = ConnectionField("slack")
    channel = TemplateField(
        label=_("Channel"),
        required=False,
        help_text=_("A channel's name or id, or a member's id. Leave it empty for an incoming webhook."),
    )
    text = TemplateField(
        label=_("Text"),
        widget=forms.Textarea(attrs={"rows": 6}),
        help_text=_("Plain text, of 4,000 characters at most. Nothing in it becomes a mention or a link."),
    )

    def clean(self) -> dict[str, Any]:
        values = self.cleaned_data
        if self.errors or reading_stored.get():
            return values
        # Secrets that cannot be read are reported when the step runs.
        with suppress(Broken):
            webhook = Connection.objects.get(name=values["connection"]).secrets.get("webhook_url", "")
            if problem := _mismatch(values["channel"], webhook):
                self.add_error("channel", problem)
        return values


class SlackMessage(Send):
    name = "slack"
    title = _("Slack message")
    help = _("Sends a message for each record, once.")
    form = SlackMessageForm
    summary_fields = ("channel", "text")
    context: Context[Slack]

    def __init__(self, config: dict[str, Any], context: Context) -> None:
        super().__init__(config, context)
        # The connection may have been edited since the step was saved.
        if problem := _mismatch(config["channel"], self.context.service.webhook):
            raise Broken(problem)

    def recipient(self, item: Item) -> str:
        return self._channel(item).lower() if self.config["channel"] else "webhook"

    def _channel(self, item: Item) -> str:
        if not (channel := in_header(item.text(self.config["channel"])).removeprefix("#")):
            raise Invalid(gettext("The channel is empty."))
        return channel

    def prepare(self, item: Item) -> dict[str, Any]:
        text = storable(item.text(self.config["text"])).strip()
        if not 0 < len(text) <= slack_text.LONGEST_TEXT:
            message = gettext("The text has %(length)d characters, and Slack takes 1 to %(limit)d.")
            raise Invalid(message % {"length": len(text), "limit": slack_text.LONGEST_TEXT})
        return {"channel": self._channel(item), "text": text} if self.config["channel"] else {"text": text}

    def send(self, payload: dict[str, Any], key: str) -> Receipt:
        try:
            return Receipt(self.context.service.post({**payload, **slack_text.plain(payload["text"])}))
        except ChannelRefused as refusal:
            message = gettext("The bot cannot write to “%(channel)s”. Check the name, and invite the bot. %(reply)s")
            # A channel that the step itself names is no record's fault, so the records wait.
            failure = Invalid if template(self.config["channel"]).fields else Broken
            raise failure(message % {"channel": payload.get("channel", "")[:100], "reply": refusal.message}) from None


def _mismatch(channel: str, webhook: str) -> str:
    if webhook and channel:
        return gettext("An incoming webhook writes to its own channel only. Leave the channel empty, or use a token.")
    return "" if webhook or channel else gettext("A connection with a token needs a channel.")
