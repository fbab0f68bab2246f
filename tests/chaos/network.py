"""Hosts in network namespaces, each with one link to the database and another to the receiver."""

import ctypes
import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from ipaddress import ip_network

IP = shutil.which("ip") or shutil.which("ip", path="/usr/sbin:/sbin")
# No interface has this hardware address, so the other end of a link discards a frame that is sent to it.
NOBODY = "02:00:00:00:00:01"
ADDRESSES = ip_network("10.213.0.0/28")
CLONE_NEWNET = 0x40000000
LIBC = ctypes.CDLL(None, use_errno=True)


class NoNamespaces(Exception):
    """Says why they cannot be made here."""


def ip(*arguments, check=True):
    # In a session of its own, so that Ctrl-C does not stop it halfway.
    command = [IP, *map(str, arguments)]
    return subprocess.run(command, check=check, capture_output=True, text=True, start_new_session=True).stdout


@dataclass
class Link:
    """A veth pair. Both ends have the same name: the near one is beside the servers, the far one in the namespace."""

    namespace: str
    name: str
    near: str
    far: str

    def lay(self):
        ip("link", "add", self.name, "type", "veth", "peer", "name", self.name, "netns", self.namespace)
        for place, address, _peer in self._ends():
            ip(*place, "address", "add", f"{address}/30", "dev", self.name)
            ip(*place, "link", "set", self.name, "up")

    def cut(self):
        """Packets vanish both ways. A link that is down, or a blackhole route, would give the sender an error."""
        for place, _address, peer in self._ends():
            ip(*place, "neighbour", "replace", peer, "lladdr", NOBODY, "nud", "permanent", "dev", self.name)

    def heal(self):
        for place, _address, peer in self._ends():
            ip(*place, "neighbour", "delete", peer, "dev", self.name)

    def _ends(self):
        return [([], self.near, self.far), (["-n", self.namespace], self.far, self.near)]


@dataclass
class Namespace:
    name: str
    to_database: Link
    to_receiver: Link

    @property
    def prefix(self):
        """Runs a command inside. The command keeps the process id."""
        return [IP, "netns", "exec", self.name]


class Network:
    """Two hosts, made on entry and removed on exit. They have no route to anything but their links.

    Meanwhile the calling thread, and all that it starts, is in a third namespace. So the machine's own network never
    changes, which would make every Chromium on it drop the requests that it has under way.
    """

    def __enter__(self):
        if os.getuid() != 0:
            raise NoNamespaces("network namespaces need root")
        if not IP:
            raise NoNamespaces("iproute2 is not installed")
        with ExitStack() as self._undo:
            try:
                self._build()
            except subprocess.CalledProcessError as error:
                raise NoNamespaces(f"`{' '.join(error.cmd)}` failed: {error.stderr.strip()}") from error
            self._undo = self._undo.pop_all()
        return self

    def __exit__(self, *error):
        self._undo.close()

    def _build(self):
        self._undo.enter_context(_away_from_the_machines_network())
        mark, subnets = secrets.token_hex(3), ADDRESSES.subnets(new_prefix=30)
        self.namespaces = []
        for letter in "ab":
            name = f"sluice-chaos-{mark}-{letter}"
            # Each removal is noted first, as an interrupt may come before `ip` returns.
            self._undo.callback(ip, "netns", "delete", name, check=False)
            ip("netns", "add", name)
            links = [Link(name, f"sl{mark}{letter}-{use}", *map(str, next(subnets).hosts())) for use in ("db", "crm")]
            for link in links:
                link.lay()
            self.namespaces.append(Namespace(name, *links))
        # A connection has one address for all hosts.
        self.receiver_address = self.namespaces[0].to_receiver.near
        for each in self.namespaces[1:]:
            ip("-n", each.name, "route", "add", self.receiver_address, "via", each.to_receiver.near)


@contextmanager
def _away_from_the_machines_network():
    # `os` has these two calls only from Python 3.12.
    with open("/proc/thread-self/ns/net") as home:
        if LIBC.unshare(CLONE_NEWNET) != 0:
            raise NoNamespaces(f"a network namespace was refused: {os.strerror(ctypes.get_errno())}")
        try:
            ip("link", "set", "lo", "up")
            yield
        finally:
            assert LIBC.setns(home.fileno(), CLONE_NEWNET) == 0
