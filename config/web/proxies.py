"""Who sent a request, and how. Forwarded headers count only when they come from SLUICE_TRUSTED_PROXIES."""

import ipaddress
from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse

from processors.net.network import Address

Handler = Callable[[HttpRequest], HttpResponse]


def middleware(get_response: Handler) -> Handler:
    def see_through_proxies(request: HttpRequest) -> HttpResponse:
        # TLS ends at the proxy. Unless it says otherwise, the scheme is that of SLUICE_URL:
        # guessing http would redirect for ever behind a proxy that is silent or not trusted.
        if settings.SLUICE_URL.startswith("https:"):
            request.META["wsgi.url_scheme"] = "https"
        if "HTTP_X_FORWARDED_FOR" in request.META or "HTTP_X_FORWARDED_PROTO" in request.META:
            _follow(request.META)
        return get_response(request)

    return see_through_proxies


def _follow(meta: dict[str, Any]) -> None:
    # A Unix socket has no address, and is as local as loopback.
    if not _is_trusted(_address(meta.get("REMOTE_ADDR") or "127.0.0.1")):
        return
    if (scheme := meta.get("HTTP_X_FORWARDED_PROTO", "").split(",")[0].strip().lower()) in ("http", "https"):
        meta["wsgi.url_scheme"] = scheme
    # Each proxy appends its own caller. What stands before the last untrusted one may be forged.
    for hop in reversed(meta.get("HTTP_X_FORWARDED_FOR", "").split(",")):
        if address := _address(hop.strip()):
            meta["REMOTE_ADDR"] = str(address)
        if not _is_trusted(address):
            return


def _address(text: str) -> Address | None:
    if text.startswith("["):
        text = text[1:].partition("]")[0]
    elif text.count(":") == 1:
        text = text.partition(":")[0]
    try:
        address = ipaddress.ip_address(text.partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _is_trusted(address: Address | None) -> bool:
    return address is not None and any(address in network for network in settings.SLUICE_TRUSTED_PROXIES)


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"
