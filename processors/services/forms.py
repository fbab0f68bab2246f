"""The settings that connections share: an address, how calls travel, and headers."""

import ssl
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from processors.fields import MappingField, SecretField
from processors.forms import SettingsForm
from processors.net import headers, long_calls, routes
from processors.templates import in_header

# They say where a request goes and where it ends, so only the client may write them.
_CLIENT_HEADERS = ("host", "content-length", "transfer-encoding")


class AddressField(forms.CharField):
    may_hold_keys = "address"

    def __init__(self, **options: Any) -> None:
        options.setdefault("label", _("Address"))
        super().__init__(**options)

    def validate(self, value: str) -> None:
        super().validate(value)
        try:
            parts = urlsplit(value)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if value and not valid:
            raise ValidationError(_("Enter an address that starts with https:// or http://."))
        if value and parts.username:
            raise ValidationError(_("Put the user name and password into their own settings, not the address."))


def port_field(usual: int) -> forms.IntegerField:
    return forms.IntegerField(label=_("Port"), initial=usual, min_value=1, max_value=65535)


def client_auth_field() -> forms.ChoiceField:
    return forms.ChoiceField(
        label=_("OAuth2 client secret goes"),
        required=False,
        choices=[("", _("Work it out")), ("body", _("In the body")), ("basic", _("By Basic authentication"))],
    )


def require_for_auth(form: forms.Form, names: Iterable[str]) -> None:
    """Refuses those of the settings that are empty, unless they have an error already."""
    for name in names:
        if not form.cleaned_data.get(name) and name not in form.errors:
            form.add_error(name, ValidationError(_("This kind of authentication needs it.")))


class CallForm(SettingsForm):
    """For a connection that calls out. `Service.route` holds these settings."""

    timeout = forms.IntegerField(
        label=_("Seconds a call may take"),
        required=False,
        initial=long_calls.USUAL_SECONDS,
        min_value=1,
        max_value=long_calls.LONGEST_SECONDS,
        help_text=_("At most 300."),
    )
    ca_certificate = forms.CharField(
        label=_("CA certificate"),
        required=False,
        widget=forms.Textarea({"rows": 3}),
        help_text=_("A private authority's certificate, as PEM. If empty, the system's are trusted."),
    )

    def clean_timeout(self) -> int:
        return int(self.cleaned_data["timeout"] or long_calls.USUAL_SECONDS)

    def clean_ca_certificate(self) -> str:
        text = str(self.cleaned_data["ca_certificate"])
        if "PRIVATE KEY" in text:
            raise ValidationError(_("This holds a private key. Enter the certificate alone."))
        try:
            if text:
                routes.tls_context(text)
        except (ssl.SSLError, TypeError, ValueError):
            raise ValidationError(_("Enter a certificate that starts with -----BEGIN CERTIFICATE-----.")) from None
        return text


class WebForm(CallForm):
    """For a connection over HTTP."""

    proxy = AddressField(label=_("Proxy"), required=False, help_text=_("Such as http://proxy.example.com:3128."))
    proxy_username = forms.CharField(label=_("Proxy user name"), required=False)
    proxy_password = SecretField(label=_("Proxy password"), required=False)

    @classmethod
    def secrets_in_use(cls, values: Mapping[str, Any]) -> list[str]:
        names = super().secrets_in_use(values)
        return [name for name in names if name != "proxy_password" or values.get("proxy_username")]

    def clean_proxy(self) -> str:
        address = str(self.cleaned_data["proxy"])
        if address and urlsplit(address).scheme != "http":
            raise ValidationError(_("A proxy's address starts with http://. Calls to https:// stay encrypted."))
        return address


class HeadersField(MappingField):
    """A step's headers, with a template each."""

    may_hold_keys = "headers"

    def __init__(self, **options: Any) -> None:
        advice = _("A key typed here or into the path is encrypted, and shows as <secret>. Leave that to keep it.")
        options.setdefault("help_text", advice)
        super().__init__(label=_("Headers"), required=False, **options)

    def validate(self, value: dict[str, str]) -> None:
        for name in value:
            if not headers.NAME.fullmatch(name):
                raise ValidationError(_("“%(name)s” cannot be a header's name."), params={"name": name})


class FixedHeadersField(HeadersField):
    """A connection's headers. There is no record to fill a template from."""

    def validate(self, value: dict[str, str]) -> None:
        super().validate(value)
        for name, text in value.items():
            _refuse_client_header(name)
            if "{{" in text or "{%" in text:
                raise ValidationError(_("“%(name)s” holds a template. Set it on the step."), params={"name": name})


class WriteOnlyTextarea(forms.Textarea):
    """For a secret of several lines, which is never shown again."""

    def format_value(self, value: Any) -> None:
        return None


class SecretHeadersField(SecretField):
    """Kept as lines of `Name: value`, since every secret is one text. No message here may quote a value."""

    takes_structure = True
    widget = WriteOnlyTextarea({"rows": 3, "autocomplete": "off", "spellcheck": "false"})  # type: ignore[assignment]

    def to_python(self, value: Any) -> str:
        pairs = value if isinstance(value, dict | list) else header_lines(value or "")
        if isinstance(pairs, list) or not all(_is_header(name, text) for name, text in pairs.items()):
            raise ValidationError(_("Write each header as Name: value."))
        for name in pairs:
            _refuse_client_header(name)
        return "\n".join(f"{name}: {in_header(text)}" for name, text in pairs.items())


def header_lines(text: str) -> dict[str, str]:
    lines = [line.partition(":") for line in text.splitlines() if line.strip()]
    return {name.strip(): value.strip() for name, _colon, value in lines}


def _is_header(name: str, value: Any) -> bool:
    return bool(headers.NAME.fullmatch(name) and isinstance(value, str) and value.strip())


def _refuse_client_header(name: str) -> None:
    if name.lower() in _CLIENT_HEADERS:
        raise ValidationError(_("Sluice sets the header “%(name)s” itself."), params={"name": name})
