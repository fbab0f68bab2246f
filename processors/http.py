"""The one HTTP client: kept connections, checked addresses, a total deadline and a reply size limit."""

import email.utils
import http.client
import math
import os
import socket
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from functools import cached_property, lru_cache
from typing import Any

import urllib3
from django.utils import timezone
from django.utils.translation import gettext as _
from urllib3.connection import HTTPConnection, HTTPSConnection

from processors import charsets, xml_data
from processors.failures import Broken, CredentialsRefused, Invalid, Unavailable
from processors.files.base import MEGABYTE
from processors.net import deadlines, exchanges, long_calls, network
from processors.net import headers as header_values
from processors.net.routes import Route, tls_context
from storage.text import parse

DEADLINE_SECONDS = float(long_calls.USUAL_SECONDS)
REPLY_LIMIT = 10 * MEGABYTE
# A server may close an idle connection just as we write to it, and that looks like a lost reply.
# So a call that changes something reuses a connection only while it is fresh.
FRESH_SECONDS = 1.0
# The headers that name a wait, with their units in seconds. The last two are Wildberries' and MoySklad's.
RETRY_HEADERS = {"Retry-After-Ms": 0.001, "Retry-After": 1, "X-Ratelimit-Retry": 1, "X-Lognex-Retry-After": 0.001}
_OWN_HEADERS = {"User-Agent": "Sluice", "Accept-Encoding": "gzip"}


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes
    url: str = ""

    @property
    def content_type(self) -> str:
        return self.headers.get("Content-Type", "")

    @property
    def charset(self) -> str:
        """The codec that the reply declares, or nothing."""
        label = header_values.charset(self.content_type) or charsets.declared_in_xml(self.body)
        return charsets.codec_name(label) if label else ""

    def exact_text(self) -> str | None:
        """None if the body is not text in its charset."""
        try:
            return charsets.decode(self.body, self.charset or "utf-8")
        except UnicodeError:
            return None

    @property
    def text(self) -> str:
        return self.exact_text() or self.body.decode(self.charset or "utf-8", "replace")

    def json(self) -> Any:
        """The body as JSON, or None if it is not. It is read once, so change only a copy."""
        return self._parsed

    @cached_property
    def _parsed(self) -> Any:
        with suppress(ValueError, RecursionError):
            try:
                # JSON is UTF-8 by its standard, and many servers label it Latin-1 all the same.
                return parse(self.body)
            except UnicodeError:
                return parse(self.exact_text() or "")
        return None

    def seconds_in(self, header: str, unit: float) -> float | None:
        try:
            seconds = float(self.headers.get(header, "")) * unit
        except ValueError:
            return None
        return max(seconds, 0) if math.isfinite(seconds) else None

    @property
    def retry_after(self) -> float | None:
        """The seconds that the service asks us to wait, however it spells them."""
        for header, unit in RETRY_HEADERS.items():
            if (seconds := self.seconds_in(header, unit)) is not None:
                return seconds
        with suppress(ValueError, OverflowError):
            until = email.utils.parsedate_to_datetime(self.headers.get("Retry-After", ""))
            return max((until.replace(tzinfo=until.tzinfo or UTC) - timezone.now()).total_seconds(), 0)
        return None


class XmlReply(Reply):
    """A reply whose `json` reads XML too, so that whatever judges a reply works on both."""

    @cached_property
    def document(self) -> dict[str, Any] | None:
        try:
            document = xml_data.parse((self.exact_text() or "").strip())
        except xml_data.NotXml:
            return None
        # A sign-in or error page may happen to be well formed.
        return None if "html" in document else document

    def json(self) -> Any:
        return self.document or super().json()


class _Call:
    """One call's progress. No timeout of urllib3's is total, so a deadline shuts the socket instead."""

    def __init__(self, changes: bool, timeout: float) -> None:
        self.changes = changes
        self.timeout = timeout
        self.socket: socket.socket | None = None
        self.sent = False
        self.expired = False

    def expire(self) -> None:
        self.expired = True
        with suppress(OSError):
            if self.socket:
                socket.socket.shutdown(self.socket, socket.SHUT_RDWR)


_current = threading.local()


class _CheckedConnection(HTTPConnection):
    last_used = 0.0

    def _new_conn(self) -> socket.socket:
        call: _Call = _current.call
        opened = call.socket = network.connect(self._dns_host, self.port, call.timeout)
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return opened

    def request(self, *args: Any, **options: Any) -> None:
        call: _Call = _current.call
        if self.is_closed:
            self.connect()
        call.socket = self.sock
        if call.expired:
            raise TimeoutError
        call.sent = True
        super().request(*args, **options)

    def getresponse(self) -> Any:
        response = super().getresponse()
        self.last_used = time.monotonic()
        return response


class _CheckedHTTPSConnection(_CheckedConnection, HTTPSConnection):
    pass


class _Pool(urllib3.HTTPConnectionPool):
    ConnectionCls: Any = _CheckedConnection

    def _get_conn(self, timeout: float | None = None) -> Any:
        # Closed here, since the pool sets up a proxy's tunnel only for a connection that it finds closed.
        connection: Any = super()._get_conn(timeout)
        if _current.call.changes and connection.last_used and time.monotonic() - connection.last_used > FRESH_SECONDS:
            connection.close()
        return connection


class _HTTPSPool(_Pool, urllib3.HTTPSConnectionPool):
    ConnectionCls = _CheckedHTTPSConnection


@lru_cache(maxsize=64)
def _pools(_pid: int, ca_certificate: str, proxy: str, proxy_login: str) -> urllib3.PoolManager:
    """Each process has its own: a forked worker must not share its parent's sockets."""
    options: dict[str, Any] = {"num_pools": 50, "maxsize": 32}
    if ca_certificate:
        options["ssl_context"] = tls_context(ca_certificate)
    login = {"Proxy-Authorization": proxy_login} if proxy_login else {}
    pools = urllib3.ProxyManager(proxy, proxy_headers=login, **options) if proxy else urllib3.PoolManager(**options)
    pools.pool_classes_by_scheme = {"http": _Pool, "https": _HTTPSPool}
    return pools


def request(
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: bytes | None = None,
    *,
    changes: bool = False,
    route: Route | None = None,
    limit: int | None = None,
) -> Reply:
    """One exchange, with no retry and no redirect. Any reply is returned, whatever its status.

    `limit` is the most bytes that the reply may have once it is unpacked.
    """
    route = route or Route(DEADLINE_SECONDS)
    call = _current.call = _Call(changes, route.timeout)
    exchange = exchanges.begin(method, url, headers, body)
    try:
        with long_calls.noted(route.timeout), deadlines.after(route.timeout, call.expire):
            response = _open(method, url, header_values.merged(_OWN_HEADERS, headers), body, route)
            reply = Reply(response.status, response.headers, _read(response, limit or REPLY_LIMIT), url)
        # Headers cut short by the deadline read as an empty success.
        if call.expired:
            raise TimeoutError
    except urllib3.exceptions.LocationValueError:
        raise Broken(_("The address is not valid.")) from None
    except (urllib3.exceptions.HTTPError, http.client.HTTPException, OSError) as error:
        raise Unavailable(_why(error, call), uncertain=call.sent) from None
    exchange.reply = reply
    if route.proxy and reply.status == 407:
        raise CredentialsRefused(_("The proxy refused its user name and password."))
    return reply


def _open(method: str, url: str, headers: Mapping[str, str], body: bytes | None, route: Route) -> Any:
    if route.proxy:
        network.check_every_address(urllib3.util.parse_url(url).host or "")
    pools = _pools(os.getpid(), route.ca_certificate, route.proxy, route.proxy_login)
    return pools.urlopen(
        method,
        url,
        # As UTF-8, since http.client would refuse any value outside Latin-1.
        headers={name: value.encode().decode("latin-1") for name, value in headers.items()},
        body=body,
        retries=False,
        redirect=False,
        preload_content=False,
        # The call's deadline shuts the socket. A timeout too would cost a system call for each read and write.
        timeout=None,
    )


def _read(response: Any, limit: int) -> bytes:
    content = bytearray()
    try:
        for chunk in response.stream(64 * 1024):
            content += chunk
            if len(content) > limit:
                response.close()
                raise Invalid(_("The reply is over %(limit)d MB.") % {"limit": limit // MEGABYTE}, uncertain=True)
    finally:
        response.release_conn()
    return bytes(content)


def _why(error: Exception, call: _Call) -> str:
    # urllib3's own messages hold the URL, and some services keep a secret there.
    if call.expired or isinstance(error, TimeoutError | urllib3.exceptions.ReadTimeoutError):
        return _("No answer within %(seconds)g s.") % {"seconds": call.timeout}
    if isinstance(error, urllib3.exceptions.DecodeError):
        return _("The reply says that it is packed, but cannot be unpacked.")
    if call.sent:
        return _("The connection was dropped before the reply came.")
    cause = next((part for part in error.args if isinstance(part, OSError)), error)
    if isinstance(error, urllib3.exceptions.ProxyError) or str(cause).startswith("Tunnel"):
        said = getattr(cause, "strerror", "") or (str(cause) if isinstance(cause, OSError) else type(cause).__name__)
        return _("Could not connect through the proxy: %(cause)s.") % {"cause": said}
    return _("Could not connect: %(cause)s.") % {"cause": getattr(cause, "strerror", "") or type(cause).__name__}
