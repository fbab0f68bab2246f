"""How a person is reached: on the user's page, and on their own "My alerts"."""

from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin
from django.contrib.auth.models import User
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from reliability.models import Contact


class ContactForm(forms.ModelForm):
    language = forms.ChoiceField(
        label=_("Language"),
        choices=lambda: [("", _("The site's language")), *settings.LANGUAGES],
        required=False,
        help_text=_("Of alerts and the daily mail."),
    )
    telegram_chat_id = forms.RegexField(
        r"^(-?[0-9]+|@\w+)$",
        label=_("Telegram chat id"),
        max_length=100,
        required=False,
        strip=True,
        help_text=_("Alerts go there too, if a bot is set up."),
        error_messages={"invalid": _("Enter the chat's number, such as 123456789, or a channel's @name.")},
    )
    slack_channel = forms.RegexField(
        r"^#?[\w.-]+$",
        label=_("Slack member id or channel"),
        max_length=100,
        required=False,
        strip=True,
        help_text=_("Alerts go there too, if a bot is set up."),
        error_messages={"invalid": _("Enter a member id, such as U024BE7LH, or a channel, such as #alerts.")},
    )

    class Meta:
        model = Contact
        fields = ["language", "telegram_chat_id", "slack_channel", "away_from", "away_until"]
        widgets = dict.fromkeys(["away_from", "away_until"], forms.DateInput({"type": "date"}, "%Y-%m-%d"))

    def clean(self) -> None:
        super().clean()
        first, last = self.cleaned_data.get("away_from"), self.cleaned_data.get("away_until")
        if first and last and first > last:
            self.add_error("away_until", _("The absence cannot end before it starts."))


class AddressForm(forms.ModelForm):
    email = forms.EmailField(label=_("E-mail address"), max_length=254)

    class Meta:
        model = User
        fields = ["email"]


class ContactInline(admin.StackedInline):
    """Part of the user, so it needs no permissions of its own."""

    model = Contact
    form = ContactForm
    can_delete = False

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return True

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm("auth.change_user")

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.has_change_permission(request)
