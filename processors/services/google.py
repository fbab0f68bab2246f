from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import urlencode

from django.core.exceptions import ValidationError
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from processors import http, paths
from processors.failures import CredentialsRefused, Failure, RateLimited, Unavailable
from processors.fields import SecretField
from processors.services.base import AddressField, Request, WebService
from processors.services.forms import WebForm, WriteOnlyTextarea
from processors.templates import in_header
from processors.values import numbers
from storage.text import digest, dumps, parse

TOKEN_URL = "https://oauth2.googleapis.com/token"
SCOPE = "https://www.googleapis.com/auth/spreadsheets"
GRANT = "urn:ietf:params:oauth:grant-type:jwt-bearer"
TOKEN_SECONDS = 3600
# Google's quotas are refilled each minute, and its 429 names no wait.
QUOTA_SECONDS = 60
# Tokens, each with the time until which it is used. A new one does not end the others, so each process has its own.
_tokens: dict[str, tuple[str, datetime]] = {}


class KeyField(SecretField):
    """A service account's key file. No message here may quote it."""

    takes_structure = True
    widget = WriteOnlyTextarea({"rows": 4, "autocomplete": "off", "spellcheck": "false"})  # type: ignore[assignment]

    def to_python(self, value: Any) -> str:
        if not value:
            return ""
        try:
            account = parse(value) if isinstance(value, str) else value
        except (ValueError, RecursionError):
            account = None
        if not (isinstance(account, dict) and all(account.get(name) for name in ("client_email", "private_key"))):
            raise ValidationError(_("Paste a service account's whole JSON file, with client_email and private_key."))
        try:
            _assertion(account)
        except (ValueError, TypeError, AttributeError):
            raise ValidationError(_("The private_key in this file is damaged. Download a new key.")) from None
        return dumps(account)


class GoogleForm(WebForm):
    key = KeyField(label=_("Service account key"), help_text=_("The content of the JSON file that Google gave you."))
    url = AddressField(initial="https://sheets.googleapis.com")
    token_url = AddressField(label=_("OAuth2 token address"), initial=TOKEN_URL)


class Google(WebService):
    name = "google"
    title = _("Google Sheets")
    help = _("A Google service account. Google allows it 60 calls a minute, so a new connection gets 0.9 a second.")
    form = GoogleForm
    address_fields = ("url", "token_url")
    usual_calls_per_second = 0.9

    @property
    def email(self) -> str:
        return str(self._account()["client_email"])

    def _account(self) -> dict[str, Any]:
        if not self.config["key"]:
            raise CredentialsRefused(_("The connection has no service account key."))
        return dict(parse(self.config["key"]))

    def sign_in(self) -> None:
        self._token()

    def test(self) -> str:
        self._token(anew=True)
        return _("Google accepted the key. Share each spreadsheet with %(email)s.") % {"email": self.email}

    def exchange(self, request: Request, *, changes: bool) -> http.Reply:
        # A token can be revoked before its time. A 401 means that nothing happened, so the call may go again.
        for anew in (False, True):
            bearer = {"Authorization": f"Bearer {in_header(self._token(anew=anew))}"}
            reply = super().exchange(replace(request, headers=request.headers | bearer), changes=changes)
            if reply.status != 401:
                break
        return reply

    def failure(self, reply: http.Reply) -> Failure | None:
        if reply.status == 429:
            return RateLimited(self.describe(reply), retry_after=reply.retry_after or QUOTA_SECONDS)
        if reply.status == 403:
            advice = _("Share the spreadsheet with %(email)s, and enable the Sheets API in its project. %(reply)s")
            return CredentialsRefused(advice % {"email": self.email, "reply": self.describe(reply)})
        failure = super().failure(reply)
        if failure and reply.status >= 500:
            # Google also gives a 503 when it has stopped waiting for a large spreadsheet, which may still be written.
            failure.uncertain = True
        return failure

    def describe(self, reply: http.Reply) -> str:
        said = paths.find(reply.json(), "error.message")
        return f"HTTP {reply.status}: {self.redact(said)[:300]}" if isinstance(said, str) else super().describe(reply)

    def _token(self, *, anew: bool = False) -> str:
        name = digest(self.config["key"], self.config["token_url"])
        if anew or name not in _tokens or _tokens[name][1] <= timezone.now():
            _tokens[name] = self._ask_for_token()
        token = _tokens[name][0]
        if token not in self.secrets:
            self.secrets.append(token)
        return token

    def _ask_for_token(self) -> tuple[str, datetime]:
        assertion = _assertion(self._account())
        self.secrets.append(assertion)
        headers = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
        body = urlencode({"grant_type": GRANT, "assertion": assertion}).encode()
        try:
            reply = http.request("POST", self.config["token_url"], headers, body, route=self.route)
        except Failure as failure:
            # The record's own call has not begun.
            failure.uncertain = False
            raise
        if reply.status in (400, 401, 403):
            advice = _("Google refused the key: it may be deleted, or this server's clock may be wrong. %(reply)s")
            raise CredentialsRefused(advice % {"reply": self.describe(reply)})
        if reply.status != 200:
            raise Unavailable(self.describe(reply))
        token = paths.child(reply.json(), "access_token")
        if not isinstance(token, str):
            raise CredentialsRefused(_("The token address gave no access token."))
        seconds = float(numbers.number(paths.child(reply.json(), "expires_in")) or TOKEN_SECONDS)
        return token, timezone.now() + timedelta(seconds=0.9 * min(seconds, TOKEN_SECONDS))


def _assertion(account: dict[str, Any]) -> str:
    from google.auth import crypt, jwt

    now = int(timezone.now().timestamp())
    # The audience is Google's own address, even if the call goes there through another.
    claims = {"iss": account["client_email"], "scope": SCOPE, "aud": TOKEN_URL, "iat": now, "exp": now + TOKEN_SECONDS}
    return str(jwt.encode(crypt.RSASigner.from_service_account_info(account), claims).decode())
