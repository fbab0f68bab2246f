from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from processors import http, paths
from processors.failures import Failure, RateLimited, Unavailable, unclear_reply
from processors.fields import SecretField
from processors.forms import SettingsForm
from processors.paths import Data
from processors.services.base import AddressField, Request, WebService
from processors.templates import in_header

# The daily quota comes back at the account's midnight, which we do not know, so it is tried hourly.
PAUSES = {"DAILY": 3600, "TEN_SECONDLY_ROLLING": 10}
MIGRATING = 477


class HubSpotForm(SettingsForm):
    token = SecretField(label=_("Token"), help_text=_("A service key, or a private app's token."))
    url = AddressField(initial="https://api.hubapi.com")
    objects_path = forms.CharField(
        label=_("API version path"),
        initial="/crm/v3/objects",
        help_text=_("HubSpot supports v3 until September 2027. Its successor is /crm/objects/2026-09"),
    )


class HubSpot(WebService):
    name = "hubspot"
    title = _("HubSpot")
    help = _("A HubSpot account. The smaller plans allow 10 calls a second.")
    form = HubSpotForm

    def authorize(self, request: Request) -> None:
        request.headers["Authorization"] = f"Bearer {in_header(self.config['token'])}"

    def failure(self, reply: http.Reply) -> Failure | None:
        if reply.status == MIGRATING:
            if reply.retry_after:
                return RateLimited(self.describe(reply), retry_after=reply.retry_after)
            return Unavailable(self.describe(reply))
        failure = super().failure(reply)
        if isinstance(failure, RateLimited) and not failure.retry_after:
            failure.retry_after = PAUSES.get(str(paths.child(reply.json(), "policyName")))
        return failure

    def objects(self, method: str, path: str, **options: Any) -> Data:
        content = self.call(method, f"{self.config['objects_path'].rstrip('/')}/{path}", **options).json()
        if not isinstance(content, dict):
            raise unclear_reply()
        return content

    def link(self, deal: str, contact: str) -> None:
        # Before the dated versions, links had a version of their own.
        base = self.config["objects_path"].rstrip("/").replace("/v3/", "/v4/")
        self.call("PUT", f"{base}/deals/{deal}/associations/default/contacts/{contact}")

    def test(self) -> str:
        self.objects("GET", "contacts", query={"limit": 1})
        return str(_("HubSpot accepted the token, and lets it read contacts."))
