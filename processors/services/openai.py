from typing import Any
from urllib.parse import urlsplit

from django import forms
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from processors import paths
from processors.failures import Broken, CredentialsRefused, Failure, Unavailable
from processors.fields import SecretField
from processors.http import Reply
from processors.services.base import AddressField, Request, WebService
from processors.services.forms import WebForm
from processors.templates import as_text, in_header

UNPAID = (
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
)


class OpenAiForm(WebForm):
    url = AddressField(initial="https://api.openai.com/v1", help_text=_("For Ollama, http://localhost:11434/v1."))
    token = SecretField(label=_("API key"), required=False)
    project = forms.CharField(label=_("Project"), required=False, help_text=_("For YandexGPT, the folder's id."))
    limit_name = forms.ChoiceField(
        label=_("Name of the length limit"),
        required=False,
        choices=[
            ("", _("Work it out")),
            ("max_tokens", "max_tokens"),
            ("max_completion_tokens", "max_completion_tokens"),
        ],
    )


class OpenAi(WebService):
    name = "openai"
    title = _("Language model")
    help = _("Any OpenAI-compatible endpoint: OpenAI, Ollama, llama.cpp, YandexGPT.")
    form = OpenAiForm

    def authorize(self, request: Request) -> None:
        if self.config["token"]:
            request.headers["Authorization"] = f"Bearer {in_header(self.config['token'])}"
        if self.config["project"]:
            request.headers["OpenAI-Project"] = in_header(self.config["project"])

    def failure(self, reply: Reply) -> Failure | None:
        if reply.status == 429 and _is_unpaid(reply):
            return CredentialsRefused(self.describe(reply))
        if reply.status == 404:
            # The model or the address is wrong, which is no record's fault.
            return Broken(self.describe(reply))
        return Unavailable(self.describe(reply)) if reply.status == 409 else super().failure(reply)

    def complete(self, request: dict[str, Any], limit: int) -> Any:
        # OpenAI's newer models refuse the old name, and Ollama ignores the new one.
        from_openai = (urlsplit(self.config["url"]).hostname or "").endswith(("openai.com", "openai.azure.com"))
        name = self.config["limit_name"] or ("max_completion_tokens" if from_openai else "max_tokens")
        return self.call("POST", "/chat/completions", json={**request, name: limit}, reads=True).json()

    def test(self) -> str:
        models = paths.find(self.call("GET", "/models").json(), "data")
        self._try_key()
        count = len(models) if isinstance(models, list) else 0
        return gettext("The service answered. Models: %(count)s.") % {"count": count}

    def _try_key(self) -> None:
        """llama.cpp lists its models to anyone. An empty question costs nothing, and a wrong key is refused first."""
        try:
            self.call("POST", "/chat/completions", json={}, reads=True)
        except Failure as failure:
            if failure.message.startswith("HTTP 401"):
                raise


def _is_unpaid(reply: Reply) -> bool:
    return any(as_text(paths.find(reply.json(), f"error.{name}")) in UNPAID for name in ("type", "code"))
