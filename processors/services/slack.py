from typing import Any
from urllib.parse import urlsplit

from django.core.exceptions import ValidationError
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from processors import paths
from processors.failures import Broken, CredentialsRefused, Failure, Invalid, RateLimited, Unavailable
from processors.fields import SecretField
from processors.http import Reply
from processors.services.base import AddressField, Request, StoredConnection, WebService
from processors.services.caution import Caution
from processors.services.forms import WebForm
from processors.templates import as_text, in_header

# The `error` of an answer whose `ok` is false. It comes with HTTP 200.
_CREDENTIALS = (
    "access_denied",
    "accesslimited",
    "account_inactive",
    "app_access_restricted",
    "invalid_auth",
    "missing_scope",
    "not_allowed_token_type",
    "not_authed",
    "team_access_not_granted",
    "token_expired",
    "token_revoked",
)
_CHANNEL = (
    "channel_not_found",
    "ekm_access_denied",
    "is_archived",
    "messages_tab_disabled",
    "no_permission",
    "not_in_channel",
    "restricted_action",
    "restricted_action_read_only_channel",
    "restricted_action_thread_only_channel",
)
_LIMITED = ("message_limit_exceeded", "rate_limited", "ratelimited")
_NOT_TAKEN = ("org_login_required", "request_timeout", "service_unavailable", "team_added_to_org")
# Slack says of these that a part of the operation may have succeeded.
_IN_DOUBT = ("fatal_error", "internal_error")
# What a live webhook answers to a post with no text.
_NO_TEXT = ("invalid_payload", "missing_text_or_fallback_or_attachments", "no_text")


class ChannelRefused(Invalid):
    """The bot cannot write to that channel, whatever the text."""


class SlackForm(WebForm):
    token = SecretField(label=_("Token"), required=False, help_text=_("A bot's token, with the scope chat:write."))
    webhook_url = SecretField(
        label=_("Incoming webhook address"),
        required=False,
        help_text=_("In place of a token. It writes to the one channel that it was made for."),
    )
    url = AddressField(initial="https://slack.com/api")

    def clean_webhook_url(self) -> str:
        address = str(AddressField(required=False).clean(self.cleaned_data["webhook_url"]))
        if urlsplit(address).path.startswith(("/triggers/", "/workflows/")):
            raise ValidationError(_("This address starts a workflow. Enter that of an incoming webhook."))
        return address

    def clean(self) -> dict[str, Any]:
        values = self.cleaned_data
        if not self.errors and bool(values["token"]) == bool(values["webhook_url"]):
            self.add_error("token", _("Give a token or an incoming webhook address, but not both."))
        return values


class Slack(WebService):
    name = "slack"
    title = _("Slack")
    help = _("A bot or an incoming webhook that writes to channels.")
    form = SlackForm

    def __init__(self, connection: StoredConnection) -> None:
        super().__init__(connection)
        self.webhook = str(self.config["webhook_url"])
        # An error page may quote the path alone, and its last part is the secret.
        self.secrets.append(urlsplit(self.webhook).path.rstrip("/").rpartition("/")[2])

    def url(self, path: str) -> str:
        return self.webhook or super().url(path)

    def authorize(self, request: Request) -> None:
        if not self.webhook:
            request.headers["Authorization"] = f"Bearer {in_header(self.config['token'])}"

    def post(self, message: dict[str, Any]) -> str:
        """The message's id. A webhook gives none."""
        reply = self._ask("chat.postMessage", message)
        return "" if self.webhook else as_text(reply.json().get("ts"))

    def _ask(self, method: str, arguments: dict[str, Any]) -> Reply:
        return self.call("POST", method, json=arguments, headers={"Content-Type": "application/json; charset=utf-8"})

    def failure(self, reply: Reply) -> Failure | None:
        body, message = reply.json(), self.describe(reply)
        if reply.status in (404, 410) or (self.webhook and reply.status == 302):
            # The address is wrong or revoked, or a webhook's channel is gone. No record would pass.
            return (CredentialsRefused if self.webhook else Broken)(message)
        if reply.status == 400 and reply.text.strip() in ("invalid_token", "user_not_found"):
            return CredentialsRefused(message)
        if failure := super().failure(reply):
            return failure
        is_accepted = reply.text.strip() == "ok" if self.webhook else paths.find(body, "ok") is True
        if is_accepted:
            return None
        if paths.find(body, "ok") is False:
            return _refusal(as_text(body.get("error")), message, reply)
        return Unavailable(gettext("That is not a reply from Slack. %(reply)s") % {"reply": message}, uncertain=True)

    def test(self) -> str:
        if self.webhook:
            return self._test_webhook()
        reply = self._ask("auth.test", {})
        scopes = reply.headers.get("X-OAuth-Scopes")
        if scopes is not None and "chat:write" not in scopes:
            return Caution(gettext("Slack knows the token, but it lacks the scope chat:write."))
        names = {name: reply.json().get(name) for name in ("user", "team")}
        return gettext("Slack knows the bot as @%(user)s, in %(team)s.") % names

    def _test_webhook(self) -> str:
        """A post with no text shows nothing in the channel."""
        try:
            self._ask("", {})
        except Invalid as refusal:
            if not refusal.message.endswith(_NO_TEXT):
                raise
        return gettext("Slack knows this webhook. Nothing was posted.")


def _refusal(error: str, message: str, reply: Reply) -> Failure:
    if error in _CREDENTIALS:
        return CredentialsRefused(message)
    if error in _CHANNEL:
        return ChannelRefused(message)
    if error in _LIMITED:
        return RateLimited(message, retry_after=reply.retry_after)
    if error in _NOT_TAKEN + _IN_DOUBT:
        return Unavailable(message, uncertain=error in _IN_DOUBT)
    return Invalid(message)
