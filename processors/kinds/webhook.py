import re
import secrets
from typing import Any

from django import forms
from django.core.validators import RegexValidator
from django.utils.translation import gettext_lazy as _

from processors import addresses, summaries
from processors.contract import EventSource
from processors.fields import SecretField, TemplateField
from processors.net import signatures
from processors.sources import SourceForm


class WebhookForm(SourceForm):
    token = SecretField(
        label=_("Token"),
        required=False,
        validators=[
            RegexValidator(r"^[A-Za-z0-9._~-]{16,200}\Z", _("Use 16 to 200 letters, digits, dashes or underscores."))
        ],
        help_text=_("The secret part of the address, /hooks/<token>. Generated if empty."),
    )
    signature = forms.ChoiceField(
        label=_("Signature"),
        required=False,
        choices=[
            ("", _("Not checked")),
            ("standard", "Standard Webhooks"),
            ("stripe", "Stripe"),
            ("github", "GitHub"),
            ("shopify", "Shopify"),
            ("woocommerce", "WooCommerce"),
            ("slack", "Slack"),
            ("meta", "Meta"),
            ("telegram", "Telegram"),
            ("hmac", _("Another HMAC of the body")),
        ],
        help_text=_("A post with a wrong signature, or one over five minutes old, gets 401."),
    )
    signing_secret = SecretField(
        label=_("Signing secret"), required=False, help_text=_("Exactly as the sender shows it.")
    )
    signature_header = forms.CharField(
        label=_("HMAC header"),
        required=False,
        validators=[RegexValidator(r"^[A-Za-z0-9-]{1,100}\Z", _("Use only letters, digits and dashes."))],
        help_text=_("For another HMAC: the header that holds it. X-Signature if empty."),
    )
    signature_form = forms.ChoiceField(
        label=_("HMAC form"), required=False, choices=[("", _("Hex or base64")), ("hex", "hex"), ("base64", "base64")]
    )
    signature_hash = forms.ChoiceField(
        label=_("HMAC hash"),
        required=False,
        initial="sha256",
        choices=[("sha256", "SHA-256"), ("sha512", "SHA-512"), ("sha1", "SHA-1")],
    )
    verify_token = SecretField(
        label=_("Verify token"),
        required=False,
        help_text=_("For Meta, which checks the address first. Enter the same text there."),
    )
    keep_files = forms.BooleanField(
        label=_("Keep files"),
        required=False,
        help_text=_("Posted files of up to 25 MB each. Otherwise only a file's name and size are kept."),
    )
    reply = TemplateField(
        label=_("Reply"),
        required=False,
        widget=forms.Textarea(attrs={"rows": 3}),
        help_text=_('What a sync funnel answers, as JSON, XML or text. Such as {"ticket": {{ ticket | json }}}'),
    )

    def clean(self) -> dict[str, Any]:
        secret, scheme = self.cleaned_data.get("signing_secret", ""), self.cleaned_data.get("signature")
        if scheme and (problem := _secret_problem(scheme, secret)):
            self.add_error("signing_secret", problem)
        if secret and not scheme:
            self.add_error("signature", _("A signing secret is set, so choose how to check it, or forget the secret."))
        for name in ("signature_header", "signature_form", "signature_hash"):
            if scheme != "hmac" and self.cleaned_data.get(name) not in (None, "", self.fields[name].initial):
                self.add_error(name, _("This is only for the signature “Another HMAC of the body” (hmac)."))
        return self.cleaned_data


def _secret_problem(scheme: str, secret: str) -> str:
    if scheme == "standard" and not _is_standard_secret(secret):
        return str(_("Enter the secret as the sender gives it: whsec_, then base64."))
    if scheme == "stripe" and not secret.startswith("whsec_"):
        return str(_("Enter the endpoint's whole signing secret, which starts with whsec_."))
    if scheme == "telegram" and not re.fullmatch(r"[A-Za-z0-9_-]{1,256}", secret):
        return str(_("Enter the secret_token that Telegram was given: up to 256 letters, digits, _ or -."))
    return "" if secret else str(_("Enter the secret with which the sender signs."))


def _is_standard_secret(secret: str) -> bool:
    try:
        return len(signatures.key_of(secret)) >= 16
    except ValueError:
        return False


class Webhook(EventSource):
    name = "webhook"
    title = _("Webhook")
    help = _("Takes records that a form or another system posts: JSON, XML, a form, or a file.")
    form = WebhookForm
    takes_posts = True

    @classmethod
    def summary(cls, config: dict[str, Any]) -> str:
        key = config.get("key")
        return summaries.titled(cls.title, _("key %(key)s") % {"key": key} if key else "")

    @classmethod
    def on_save(cls, config: dict[str, Any]) -> dict[str, Any]:
        return {**config, "token": config.get("token") or secrets.token_urlsafe(24)}

    @classmethod
    def listens_to(cls, config: dict[str, Any]) -> str:
        return addresses.of_posts(config["token"])
