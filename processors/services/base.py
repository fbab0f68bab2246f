"""What a kind of connection is: a settings form, and a client that knows the service's failures."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol
from urllib.parse import unquote, urlencode, urljoin, urlsplit

from django.utils.translation import gettext as _

from processors import http, inline_secrets, secrets
from processors.failures import (
    Broken,
    Conflict,
    CredentialsRefused,
    Failure,
    Invalid,
    NotFound,
    RateLimited,
    Unavailable,
)
from processors.forms import SettingsForm
from processors.net import headers as header_values
from processors.net import html_text
from processors.net.routes import Route
from processors.services.forms import AddressField as AddressField
from processors.services.forms import CallForm, WebForm
from storage.text import dumps

MOST_REDIRECTS = 5
# Request Timeout, Locked and Too Early: the service did nothing, and the same call may pass later.
_NOT_NOW = (408, 423, 425)


class StoredConnection(Protocol):
    """What a service needs of `processors.models.Connection`, which imports this module."""

    pk: Any

    @property
    def name(self) -> str: ...

    @property
    def config(self) -> Any: ...

    @property
    def secrets(self) -> dict[str, str]: ...


class Service:
    name: ClassVar[str]
    title: ClassVar[Any]
    help: ClassVar[Any]
    form: ClassVar[type[SettingsForm]]
    # The settings that say where secrets are sent. Changing one asks for the secrets again.
    address_fields: ClassVar[tuple[str, ...]] = ("url",)
    # The limit that a new connection gets if it is given none, where the vendor's is the same for every account.
    usual_calls_per_second: ClassVar[float | None] = None

    def __init__(self, connection: StoredConnection) -> None:
        self.connection = connection
        stored_secrets = connection.secrets
        keys = inline_secrets.among(stored_secrets)
        stored_secrets = {name: value for name, value in stored_secrets.items() if name not in keys}
        self.secrets = list(stored_secrets.values())
        # The keys in the connection's and the step's addresses and headers.
        self.inline_keys: dict[str, str] = {}
        self.add_inline_keys("connection", keys)
        typed = inline_secrets.reveal(self.form, connection.config, keys)
        blank = dict.fromkeys(self.form.base_fields, "")
        self.config: dict[str, Any] = {**blank, **self.form.defaults(), **typed, **stored_secrets}
        self.route = self._route()
        # Call this before each call to the service. The engine puts its rate limit and lease check here.
        self.before_call: Callable[[], None] = lambda: None

    @classmethod
    def guarded_fields(cls) -> tuple[str, ...]:
        """The settings whose change could show the secrets to someone else."""
        return (*cls.address_fields, "proxy", "ca_certificate")

    def _route(self) -> Route:
        config = self.config
        if not issubclass(self.form, CallForm):
            return Route()
        route = Route(config["timeout"], config["ca_certificate"])
        if not issubclass(self.form, WebForm):
            return route
        login = ""
        if config["proxy_username"]:
            pair = header_values.basic(config["proxy_username"], config["proxy_password"])
            self.secrets.append(pair)
            login = f"Basic {pair}"
        return replace(route, proxy=config["proxy"], proxy_login=login)

    def add_inline_keys(self, owner: str, keys: Mapping[str, str]) -> None:
        for name, key in keys.items():
            self.inline_keys[f"{owner} {name}"] = key
            self.secrets += [key, unquote(key)]

    def redact(self, text: str) -> str:
        return secrets.redact(text, self.secrets)

    def describe(self, reply: http.Reply) -> str:
        # Redacted before it is cut, or half a secret could stay.
        text = self.redact(reply.text[:10_000])
        if text.lstrip().lower().startswith(("<!doctype html", "<html")):
            # Its entities may have spelt a secret.
            text = self.redact(html_text.plain(text.replace("><", "> <")))
        said = " ".join(text.split())[:300]
        return f"HTTP {reply.status}: {said}" if said else f"HTTP {reply.status}"

    def sign_in(self) -> None:
        """Get what the next call needs, such as a token. A crash in here leaves no record in doubt."""

    def test(self) -> str:
        """Try the address and credentials, changing nothing. Says what happened, or raises a Failure."""
        raise NotImplementedError


@dataclass
class Request:
    method: str
    url: str
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | None = None
    # The most bytes that the reply may have, if not the usual.
    limit: int | None = None

    def add_query(self, values: Mapping[str, Any]) -> None:
        if values:
            self.url += ("&" if "?" in self.url else "?") + urlencode(values, doseq=True)


def origin(url: str) -> tuple[str, str]:
    try:
        parts = urlsplit(url)
    except ValueError:
        return "", ""
    return parts.scheme, parts.netloc.lower()


def _only_adds_a_slash(redirect: http.Reply) -> bool:
    try:
        target = urljoin(redirect.url, redirect.headers.get("Location", ""))
    except ValueError:
        return False
    return target.partition("?")[0] == redirect.url.partition("?")[0] + "/"


class WebService(Service):
    """A service reached over HTTP. A vendor overrides `authorize` and `failure`."""

    def authorize(self, request: Request) -> None:
        """Add the credentials."""

    def failure(self, reply: http.Reply) -> Failure | None:
        """What `reply` says went wrong, if anything."""
        status = reply.status
        if 200 <= status < 300 or status == 303:
            return None
        message = self.describe(reply)
        if status == 429:
            return RateLimited(message, retry_after=reply.retry_after)
        if status == 503 and reply.retry_after:
            return RateLimited(message, retry_after=reply.retry_after)
        if status in (401, 402, 403):
            return CredentialsRefused(message)
        if status in (404, 410):
            return NotFound(message)
        if status == 409:
            return Conflict(message)
        if status == 301 and _only_adds_a_slash(reply):
            problem = _("The service wants a slash at the end of the path: add it in the step's settings. %(reply)s")
            return Broken(problem % {"reply": message})
        if status in (301, 307, 308):
            return Broken(_("The service has moved: correct the connection's address. %(reply)s") % {"reply": message})
        if 400 <= status < 500 and status not in _NOT_NOW:
            return Invalid(message)
        failure = Unavailable(message, uncertain=status not in (*_NOT_NOW, 502, 503))
        failure.faint_doubt = status == 502
        return failure

    def url(self, path: str) -> str:
        base = str(self.config["url"])
        if path.startswith(("http://", "https://")):
            if origin(path) != origin(base):
                raise Invalid(_("The address is outside the connection's host."))
            return path
        base, _mark, base_query = base.partition("#")[0].partition("?")
        path, _mark, query = path.partition("?")
        address = f"{base.rstrip('/')}/{path.lstrip('/')}" if path else base
        query = "&".join(filter(None, [base_query, query]))
        return f"{address}?{query}" if query else address

    def call(
        self,
        method: str,
        path: str,
        *,
        json: Any = None,
        form: Mapping[str, Any] | None = None,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        reads: bool = False,
        body: bytes | None = None,
        limit: int | None = None,
    ) -> http.Reply:
        """A successful reply, or a Failure. `reads` marks a POST that changes nothing, such as a search."""
        usual = {"Accept": "application/json"}
        if json is not None:
            usual["Content-Type"], body = "application/json", dumps(json).encode()
        elif form is not None:
            usual["Content-Type"], body = "application/x-www-form-urlencoded", urlencode(form, doseq=True).encode()
        request = Request(method, self.url(path), header_values.merged(usual, headers or {}), body, limit)
        request.add_query(query or {})
        self.before_call()
        reply = self.exchange(request, changes=method != "GET" and not reads)
        if failure := self.failure(reply):
            raise failure
        return reply

    def exchange(self, request: Request, *, changes: bool) -> http.Reply:
        """The reply at the end of any redirects. Credentials and headers go to the first host only."""
        home = origin(request.url)
        for _hop in range(MOST_REDIRECTS + 1):
            outgoing = replace(request, headers=dict(request.headers))
            if origin(request.url) == home:
                self.authorize(outgoing)
            else:
                outgoing.headers = {}
            reply = http.request(
                outgoing.method,
                outgoing.url,
                outgoing.headers,
                outgoing.body,
                changes=changes,
                route=self.route,
                limit=outgoing.limit,
            )
            if not (300 <= reply.status < 400 and "Location" in reply.headers):
                return replace(reply, url=request.url)
            try:
                target = urljoin(request.url, reply.headers["Location"])
            except ValueError:
                return reply
            if not (request.method == "GET" or (reply.status in (307, 308) and origin(target) == home)):
                return replace(reply, url=request.url)
            if origin(target) != home and self._holds_credentials(target):
                break
            request = replace(request, url=target)
        raise Broken(_("The service redirects in a way that cannot be followed: correct the address."))

    def _holds_credentials(self, address: str) -> bool:
        """An inline key does not count. It may be a document's id, which a redirect to a download has to name."""
        credentials = list(self.secrets)
        for key in self.inline_keys.values():
            credentials.remove(key)
            credentials.remove(unquote(key))
        return secrets.redact(address, credentials) != address

    def test(self) -> str:
        try:
            status = self.call("GET", "").status
        except Invalid as refusal:
            # Many APIs have nothing at their root. They answered, and did not refuse us.
            return _("The service is reachable. It answered %(reply)s") % {"reply": refusal.message}
        return _("The service answered HTTP %(status)s.") % {"status": status}
