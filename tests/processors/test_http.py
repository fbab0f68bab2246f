import socket
import threading
import time
from contextlib import suppress
from ipaddress import ip_address, ip_network

import pytest
from cryptography.fernet import Fernet

from processors import http, secrets
from processors.failures import Broken, Failure, Invalid, Unavailable
from processors.models import Connection
from processors.net import network
from tests.fakes.server import DROP, Answer, FakeServer
from tests.fakes.smtp import free_port

TOKEN = "t0ken/with+signs"


def service(url, **config):
    connection = Connection(kind="http")
    connection.configure(connection.settings_form.parse({"url": url, "token": TOKEN, **config}))
    return connection.service()


def failure_for(answer, **config):
    with FakeServer(answer) as fake, pytest.raises(Failure) as caught:
        service(fake.url, **config).call("POST", "/", json={})
    return caught.value


@pytest.mark.parametrize(
    ("status", "cls", "uncertain"),
    [(301, "broken", False), (302, "unavailable", True), (400, "invalid", False), (401, "credentials", False),
     (429, "rate_limited", False), (500, "unavailable", True), (503, "unavailable", False), (0, "unavailable", True)],
)  # fmt: skip
def test_a_status_gives_a_failure_class(status, cls, uncertain):
    failure = failure_for(lambda call: Answer(status) if status else DROP)
    assert (failure.cls, failure.uncertain) == (cls, uncertain)


def test_a_reply_with_a_number_too_large_to_read_keeps_it_as_text():
    assert http.Reply(200, {}, b'{"total": 1e9999999999999999999}').json() == {"total": "1e9999999999999999999"}


def test_a_refused_connection_sent_nothing():
    with pytest.raises(Unavailable) as caught:
        service(f"http://127.0.0.1:{free_port()}").call("POST", "/")
    assert not caught.value.uncertain


@pytest.mark.parametrize(
    ("header", "value", "seconds"),
    [
        ("Retry-After", "120", 120),
        ("retry-after", "1.5", 1.5),
        ("Retry-After-Ms", "2000", 2),
        ("Retry-After", "Mon, 01 Mar 2027 05:31:00 GMT", 60),
        ("Retry-After", "Monday, 01-Mar-27 05:31:00 GMT", 60),
        ("Retry-After", "Mon Mar  1 05:31:00 2027", 60),
        ("Retry-After", "-5", 0),
        ("Retry-After", "inf", None),
        ("Retry-After", "soon", None),
    ],
)
def test_retry_after(clock, header, value, seconds):
    assert failure_for(lambda call: Answer(429, b"", {header: value})).retry_after == seconds


@pytest.mark.parametrize(
    "start", [b"X-Slow: ", b"Content-Length: 999\r\n\r\n", b"Connection: close\r\n\r\n"], ids=["head", "body", "open"]
)
def test_a_dripping_reply_meets_the_deadline(monkeypatch, start):
    def drip():
        with server.accept()[0] as peer, suppress(OSError):
            peer.recv(4096)
            peer.sendall(b"HTTP/1.1 200 OK\r\n" + start)
            for _drop in range(999):
                peer.sendall(b"x")
                time.sleep(0.02)
            finished.set()

    finished = threading.Event()
    monkeypatch.setattr(http, "DEADLINE_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=drip, daemon=True).start()
        with pytest.raises(Unavailable, match="No answer within"):
            http.request("GET", f"http://127.0.0.1:{server.getsockname()[1]}", {})
    assert not finished.is_set()


def test_a_huge_reply_is_refused():
    assert "over 10 MB" in failure_for(lambda call: Answer(200, b"x" * (http.REPLY_LIMIT + 1))).message


@pytest.mark.parametrize(
    "config",
    [{}, {"auth": "query", "token_name": "k"}, {"auth": "header", "token_name": "X-Key"},
     {"auth": "basic", "username": "u", "password": "t0ken"}],
)  # fmt: skip
def test_an_echoed_secret_is_redacted(config):
    message = failure_for(lambda call: Answer(400, [call.target, call.headers.values()]), **config).message
    assert "***" in message
    assert "t0ken" not in message
    assert "dTp0MGtlbg" not in message


def test_a_redirect_to_another_origin_carries_no_credentials():
    with (
        FakeServer(lambda call: Answer(200, [1])) as other,
        FakeServer(lambda call: Answer(307, b"", {"Location": other.url})) as home,
    ):
        assert service(home.url).call("GET", "/").json() == [1]
        with pytest.raises(Broken):
            service(home.url).call("POST", "/", json={})
        with pytest.raises(Invalid, match="outside"):
            service(home.url).call("GET", other.url)
    assert [(call.method, call.headers["Authorization"]) for call in other.calls] == [("GET", None)]


@pytest.mark.parametrize("location", ["/again", "http://["])
def test_a_redirect_that_leads_nowhere_is_broken(location):
    with FakeServer(lambda call: Answer(307, b"", {"Location": location})) as fake, pytest.raises(Broken):
        service(fake.url).call("GET", "/")


@pytest.mark.parametrize(
    ("base", "path", "target"),
    [("/api/", "/a", "/api/a"), ("/api", "?b=1", "/api?b=1"), ("/api?v=2", "a?b=1", "/api/a?v=2&b=1")],
)
def test_a_path_is_added_to_the_address(base, path, target):
    with FakeServer(lambda call: Answer()) as fake:
        service(fake.url + base).call("GET", path)
    assert fake.calls[0].target == target


@pytest.mark.parametrize(
    "address",
    ["127.0.0.1", "10.2.0.1", "192.168.0.1", "100.64.0.1", "169.254.1.1", "0.0.0.0", "224.0.0.1", "::1", "fd00::1",
     "fe80::1", "fec0::1", "::ffff:127.0.0.1", "::127.0.0.1", "64:ff9b::10.2.0.1", "2002:7f00:1::"],
)  # fmt: skip
def test_inner_addresses_are_refused(settings, address):
    settings.SLUICE_ALLOWED_NETWORKS = [ip_network("10.1.0.0/16"), ip_network("169.254.0.0/16")]
    assert network.refusal(ip_address(address))


@pytest.mark.parametrize("address", ["93.184.216.34", "2606:2800::1", "10.1.2.3", "::ffff:10.1.2.3"])
def test_public_and_listed_addresses_are_allowed(settings, address):
    settings.SLUICE_ALLOWED_NETWORKS = [ip_network("10.1.0.0/16")]
    assert network.refusal(ip_address(address)) == ""


def test_a_refused_address_is_never_called(settings, crm):
    settings.SLUICE_ALLOWED_NETWORKS = []
    with pytest.raises(Broken, match="SLUICE_ALLOWED_NETWORKS"):
        service(crm.url).call("GET", "/")
    assert crm.calls == []


def test_an_old_key_still_opens_secrets_while_it_is_listed(settings):
    sealed, new = secrets.seal({"token": TOKEN}), Fernet.generate_key().decode()
    settings.SLUICE_ENCRYPTION_KEYS = [new, *settings.SLUICE_ENCRYPTION_KEYS]
    assert secrets.unseal(sealed) == {"token": TOKEN}
    settings.SLUICE_ENCRYPTION_KEYS = [new]
    with pytest.raises(Broken, match="another key"):
        secrets.unseal(sealed)
