from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from processors.failures import Failure, Invalid, NotFound, RateLimited
from processors.fields import SecretField
from processors.http import Reply, XmlReply
from processors.net import headers
from processors.services import oauth, refusals
from processors.services.base import AddressField, Request, StoredConnection, WebService
from processors.services.forms import (
    FixedHeadersField,
    SecretHeadersField,
    WebForm,
    client_auth_field,
    header_lines,
    require_for_auth,
)
from processors.templates import in_header

_HEADER_NAME = f"(?a)^{headers.NAME.pattern}$"
OAUTH = ("client_credentials", "refresh_token")
# The settings that each kind of authentication cannot do without.
NEEDED = {
    "basic": ["username"],
    "header": ["token_name"],
    "query": ["token_name"],
    "client_credentials": ["token_url", "client_id", "client_secret"],
    "refresh_token": ["token_url", "refresh_token"],
}
# The secrets that each kind of authentication sends.
SECRETS = {
    **dict.fromkeys(["bearer", "header", "query"], ("token",)),
    "basic": ("password",),
    "client_credentials": ("client_secret",),
    "refresh_token": ("client_secret", "refresh_token"),
}


class HttpForm(WebForm):
    url = AddressField(help_text=_("Steps add their paths to it."))
    auth = forms.ChoiceField(
        label=_("Authentication"),
        initial="bearer",
        choices=[
            ("bearer", _("Bearer token, if there is one")),
            ("basic", _("User name and password")),
            ("header", _("Token in a header")),
            ("query", _("Token in the query")),
            ("client_credentials", _("OAuth2, client credentials")),
            ("refresh_token", _("OAuth2, refresh token")),
        ],
    )
    token = SecretField(label=_("Token"), required=False)
    token_name = forms.RegexField(
        _HEADER_NAME,
        label=_("Header or parameter"),
        required=False,
        help_text=_("The name under which the token is sent, such as X-Api-Key."),
    )
    username = forms.CharField(label=_("User name"), required=False)
    password = SecretField(label=_("Password"), required=False)
    token_url = AddressField(label=_("OAuth2 token address"), required=False)
    client_id = forms.CharField(label=_("OAuth2 client id"), required=False)
    client_secret = SecretField(label=_("OAuth2 client secret"), required=False)
    refresh_token = SecretField(label=_("OAuth2 refresh token"), required=False)
    scope = forms.CharField(label=_("OAuth2 scope"), required=False)
    client_auth = client_auth_field()
    headers = FixedHeadersField(help_text=_("Sent with every call. A step's own header takes precedence."))
    secret_headers = SecretHeadersField(
        label=_("Secret headers"),
        required=False,
        help_text=_("One a line, as Api-Key: value. What you enter replaces all that are stored."),
    )
    retry_header = forms.RegexField(
        _HEADER_NAME,
        label=_("Retry header"),
        required=False,
        help_text=_("Where the service names the wait after too many calls, if not in Retry-After."),
    )
    retry_unit = forms.TypedChoiceField(
        label=_("Unit of the retry header"),
        required=False,
        initial="seconds",
        empty_value="seconds",
        choices=[("seconds", _("Seconds")), ("milliseconds", _("Milliseconds"))],
    )

    @classmethod
    def secrets_in_use(cls, values: Mapping[str, Any]) -> list[str]:
        sent = SECRETS.get(str(values.get("auth", "bearer")), ())
        unused = {name for names in SECRETS.values() for name in names if name not in sent}
        return [name for name in super().secrets_in_use(values) if name not in unused]

    def clean(self) -> dict[str, Any]:
        require_for_auth(self, NEEDED.get(self.cleaned_data.get("auth", ""), []))
        return self.cleaned_data


class Http(WebService):
    name = "http"
    title = _("HTTP API")
    help = _("Any service with an API over HTTP.")
    form = HttpForm
    address_fields = ("url", "token_url")

    def __init__(self, connection: StoredConnection) -> None:
        super().__init__(connection)
        self.headers = {name: in_header(value) for name, value in (self.config["headers"] or {}).items()}
        self.secret_headers = header_lines(self.config["secret_headers"])
        for value in self.secret_headers.values():
            # An error may quote the token of "Bearer TOKEN" alone.
            self.secrets += [value, value.rpartition(" ")[2]]

    def failure(self, reply: Reply) -> Failure | None:
        name = self.config["retry_header"]
        unit = 0.001 if self.config["retry_unit"] == "milliseconds" else 1
        seconds = reply.seconds_in(name, unit) if name else None
        if seconds and reply.status in (429, 503):
            return RateLimited(self.describe(reply), retry_after=seconds)
        return super().failure(reply)

    def sign_in(self) -> None:
        if self.config["auth"] in OAUTH:
            oauth.access_token(self)

    def call(self, method: str, path: str, *, trusting: bool = False, xml: bool = False, **options: Any) -> Reply:
        """A 200 in one of the common forms of an error fails too. With `trusting`, the caller judges the body.

        With `xml`, the reply's `json` reads XML too.
        """
        accepted = {"Accept": "application/xml, text/xml, */*;q=0.8"} if xml else {}
        options["headers"] = headers.merged(accepted, self.headers, options.get("headers") or {})
        reply = super().call(method, path, **options)
        if xml:
            reply = XmlReply(reply.status, reply.headers, reply.body, reply.url)
        if not trusting:
            writes = method != "GET" and not options.get("reads")
            sent = (options.get("json") or options.get("form") or {}) if writes else None
            if refusal := self.refusal(reply, sent):
                raise refusal
        return reply

    def refusal(self, reply: Reply, sent: Any = None) -> Invalid | None:
        """What the body of a 200 says went wrong, if anything. `sent` is None for a call that only reads."""
        complaints = refusals.complaints(reply.json(), sent)
        if not complaints and isinstance(reply, XmlReply) and reply.document:
            complaints = refusals.complaints(next(iter(reply.document.values())), sent)
        if not complaints:
            return None
        message = _("The reply reports an error. %(reply)s") % {"reply": self.describe(reply)}
        return NotFound(message) if refusals.say_not_found(complaints) else Invalid(message)

    def exchange(self, request: Request, *, changes: bool) -> Reply:
        if self.config["auth"] not in OAUTH:
            return super().exchange(request, changes=changes)
        token = ""
        # A token can be revoked before its time. A 401 means that nothing happened, so the call may go again.
        for _try in range(2):
            token = oauth.access_token(self, refused=token)
            bearing = replace(request, headers={**request.headers, "Authorization": f"Bearer {in_header(token)}"})
            reply = super().exchange(bearing, changes=changes)
            if reply.status != 401:
                break
        return reply

    def authorize(self, request: Request) -> None:
        request.headers = headers.merged(request.headers, self.secret_headers)
        auth, token = self.config["auth"], in_header(self.config["token"])
        if auth == "basic":
            pair = headers.basic(self.config["username"], self.config["password"])
            if pair not in self.secrets:
                self.secrets.append(pair)
            request.headers["Authorization"] = f"Basic {pair}"
        elif auth == "header":
            request.headers[self.config["token_name"]] = token
        elif auth == "query":
            request.add_query({self.config["token_name"]: token})
        elif auth == "bearer" and token:
            request.headers["Authorization"] = f"Bearer {token}"
