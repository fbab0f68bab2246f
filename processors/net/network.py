"""Which addresses a connection may reach."""

import ipaddress
import socket

from django.conf import settings
from django.utils.translation import gettext as _

from processors.failures import Broken

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


def refusal(address: Address) -> str:
    """Why `address` must not be reached, or nothing."""
    if isinstance(address, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    if address.is_link_local or address.is_multicast or address.is_unspecified:
        return _("%(address)s is an address that Sluice never calls.") % {"address": address}
    # Python calls some retired IPv6 ranges global.
    public = address.is_global and not address.is_reserved and not getattr(address, "is_site_local", False)
    if public or any(address in network for network in settings.SLUICE_ALLOWED_NETWORKS):
        return ""
    problem = _("%(address)s is a private address. To allow it, add its range to SLUICE_ALLOWED_NETWORKS.")
    return problem % {"address": address}


def _refusals(host: str, port: int) -> dict[str, str]:
    try:
        resolved = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except UnicodeError:
        raise Broken(_("The address is not valid.")) from None
    return {str(info[4][0]): refusal(ipaddress.ip_address(info[4][0])) for info in resolved}


def check_every_address(host: str) -> None:
    """For a host behind a proxy, which may pick any of them."""
    for refused in _refusals(host, 0).values():
        if refused:
            raise Broken(refused)


def allowed_addresses(host: str, port: int) -> list[str]:
    """The addresses of `host` that may be reached. Connect to these, not to the name: it may change."""
    refusals = _refusals(host, port)
    if all(refusals.values()):
        raise Broken(next(iter(refusals.values())))
    return [address for address, refused in refusals.items() if not refused]


def connect(host: str, port: int, timeout: float) -> socket.socket:
    *earlier, last = allowed_addresses(host, port)
    for address in earlier:
        try:
            return socket.create_connection((address, port), timeout / (len(earlier) + 1))
        except OSError:
            continue
    return socket.create_connection((last, port), timeout)
