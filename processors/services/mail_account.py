"""What `imap` and `smtp` connections share: signing in by password or by OAuth2."""

from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from django import forms
from django.utils.translation import gettext_lazy as _

from processors.fields import SecretField
from processors.services import oauth
from processors.services.base import Service
from processors.services.forms import AddressField, CallForm, client_auth_field, require_for_auth
from processors.services.xoauth2 import TokenRefused

T = TypeVar("T")


class MailAccountForm(CallForm):
    """A subclass adds the server, `username` and `password`."""

    field_order = ["host", "port", "security", "sender", "auth", "username", "password"]
    needs_password: ClassVar[bool] = False

    auth = forms.TypedChoiceField(
        label=_("Authentication"),
        required=False,
        initial="password",
        empty_value="password",
        choices=[("password", _("User name and password")), ("oauth2", "OAuth2")],
    )
    token_url = AddressField(label=_("OAuth2 token address"), required=False)
    client_id = forms.CharField(label=_("OAuth2 client id"), required=False)
    client_secret = SecretField(label=_("OAuth2 client secret"), required=False)
    refresh_token = SecretField(
        label=_("OAuth2 refresh token"),
        required=False,
        help_text=_("If empty, Sluice signs in as the application, with the client id and secret."),
    )
    scope = forms.CharField(label=_("OAuth2 scope"), required=False)
    client_auth = client_auth_field()

    def clean(self) -> dict[str, Any]:
        values = self.cleaned_data
        if values.get("auth") == "oauth2":
            require_for_auth(self, ["username", "token_url"])
            if not values.get("refresh_token"):
                require_for_auth(self, ["client_id", "client_secret"])
        elif values.get("token_url") and not values.get("password"):
            self.add_error("auth", _("There is a token address and no password, so choose OAuth2."))
        elif self.needs_password:
            require_for_auth(self, ["password"])
        return values


class MailAccount(Service):
    address_fields = ("host", "port", "security", "token_url")

    @property
    def uses_oauth(self) -> bool:
        return bool(self.config["auth"] == "oauth2")

    def access_token(self, refused: str = "") -> str:
        return oauth.access_token(self, refused)

    def sign_in(self) -> None:
        if self.uses_oauth:
            self.access_token()

    def with_token(self, connect: Callable[[str], T]) -> T:
        """A token can be revoked before its time, so one that is refused is replaced, once."""
        token = self.access_token()
        try:
            return connect(token)
        except TokenRefused:
            return connect(self.access_token(refused=token))
