import base64
from xml.etree import ElementTree

from django import forms
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from processors.failures import CredentialsRefused, Failure, Invalid, RateLimited, Unavailable
from processors.fields import SecretField
from processors.http import Reply
from processors.services.base import AddressField, Request, WebService
from processors.services.forms import WebForm
from processors.templates import in_header

NO_RESULTS = "15"
# The seconds to wait after the daily limit, and after the one per second.
_PAUSES = {"32": 3600, "55": 1}
_ABOUT_ACCOUNT = ("31", "33", "42", "44", "48")
_ABOUT_QUERY = ("1", "2", "18", "19", "37", "10002")


class YandexSearchForm(WebForm):
    api_key = SecretField(label=_("API key"), help_text=_("Its account needs the role search-api.webSearch.user."))
    folder = forms.CharField(label=_("Folder id"))
    url = AddressField(initial="https://searchapi.api.cloud.yandex.net")


class YandexSearch(WebService):
    name = "yandex_search"
    title = _("Yandex Search API")
    help = _("Web search through Yandex Cloud. Yandex charges for each call, a test of the connection too.")
    form = YandexSearchForm

    def authorize(self, request: Request) -> None:
        request.headers["Authorization"] = f"Api-Key {in_header(self.config['api_key'])}"

    def search(
        self, text: str, page: int = 0, size: int = 1, *, by_domain: bool = True, index: str = "ru", region: str = ""
    ) -> list[dict[str, str]]:
        mode = "GROUP_MODE_DEEP" if by_domain else "GROUP_MODE_FLAT"
        body = {
            "folderId": self.config["folder"],
            "responseFormat": "FORMAT_XML",
            "query": {"searchType": f"SEARCH_TYPE_{index.upper()}", "queryText": text, "page": str(page)},
            "groupSpec": {"groupMode": mode, "groupsOnPage": str(size), "docsInGroup": "1"},
            **({"region": region} if region else {}),
        }
        response = _response(self.call("POST", "v2/web/search", json=body, reads=True))
        if (error := response.find("error")) is not None and error.get("code") != NO_RESULTS:
            raise _refusal(error.get("code", ""), self.redact(_text(error)))
        return [
            {
                **{name: _text(hit.find(name)) for name in ("url", "domain", "title", "headline")},
                "text": " ".join(map(_text, hit.iterfind("passages/passage"))),
            }
            for hit in response.iterfind("results/grouping/group/doc")
        ]

    def test(self) -> str:
        self.search("yandex")
        return gettext("Yandex accepted the key.")


def _response(reply: Reply) -> ElementTree.Element:
    try:
        text = base64.b64decode(reply.json()["rawData"]).decode()
        # Entities need a document type, and NULs could hide one as UTF-16.
        plain = "<!DOCTYPE" not in text and "\0" not in text
        if plain and (response := ElementTree.fromstring(text).find("response")) is not None:
            return response
    except (ValueError, TypeError, KeyError, ElementTree.ParseError):
        pass
    raise Unavailable(gettext("The reply is not the XML that Yandex documents."))


def _refusal(code: str, said: str) -> Failure:
    message = gettext("Yandex error %(code)s: %(said)s") % {"code": code, "said": said}
    if code in _PAUSES:
        return RateLimited(message, retry_after=_PAUSES[code])
    if code in _ABOUT_ACCOUNT:
        return CredentialsRefused(message)
    return Invalid(message) if code in _ABOUT_QUERY else Unavailable(message)


def _text(element: ElementTree.Element | None) -> str:
    return "" if element is None else " ".join("".join(element.itertext()).split())
