"""The outbox: alerts and daily mails, and whether each has gone."""

from django.contrib import admin
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from config.admin.base.common import badge, link_to, when
from config.admin.base.operations import OperationsAdmin, short
from reliability.models import Message


@admin.register(Message)
class MessageAdmin(OperationsAdmin):
    heading = gettext_lazy("Outbox")
    plural = gettext_lazy("outgoing messages")
    when_empty = gettext_lazy("No messages here. Alerts and daily mails are listed, with whether they have gone.")
    list_display = ["time", "user", "way", "about", "standing", "trouble"]
    list_filter = ["channel"]
    list_select_related = ["user"]
    facts = ("standing", "user", "way", "time", "gone", "next_try", "attempts", "error", "alert")
    page_template = "admin/reliability/message.html"

    @admin.display(description=gettext_lazy("created"), ordering="id")
    def time(self, message: Message) -> str:
        return when(message.created_at)

    @admin.display(description=gettext_lazy("sent"))
    def gone(self, message: Message) -> str:
        return when(message.sent_at)

    @admin.display(description=gettext_lazy("next try"))
    def next_try(self, message: Message) -> str:
        return when(message.next_try_at)

    @admin.display(description=gettext_lazy("channel"))
    def way(self, message: Message) -> str:
        return message.get_channel_display()

    @admin.display(description=gettext_lazy("subject"))
    def about(self, message: Message) -> str:
        return short(message.subject)

    @admin.display(description=gettext_lazy("error"))
    def trouble(self, message: Message) -> str:
        return short(message.error)

    @admin.display(description=gettext_lazy("alert"))
    def alert(self, message: Message) -> str:
        return link_to(message.incident) if message.incident else ""

    @admin.display(description=gettext_lazy("status"))
    def standing(self, message: Message) -> str:
        if message.sent_at:
            return badge(_("Sent"), "good")
        return badge(_("Not sent yet"), "warn" if message.error else "busy")
