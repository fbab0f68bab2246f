"""A connection's timeout, authority, proxy and headers."""

import gzip
import os
import threading
import time
from ipaddress import ip_network

import pytest
from aiosmtpd.controller import Controller

from processors import http, registry
from processors.failures import Broken, CredentialsRefused, Failure, Invalid, Unavailable
from processors.forms import SettingsError
from processors.models import Connection
from processors.net import long_calls
from processors.services.base import WebService
from scheduling.workers.heartbeat import StatusFiles
from tests.driver import FORM, PING, step
from tests.fakes.imap import FakeImap
from tests.fakes.network import Authority, Proxy
from tests.fakes.server import Answer, FakeServer
from tests.fakes.smtp import Mailbox, free_port
from tests.processors.test_http import failure_for, service

SECRET = {"Api-Key": "Key hunter2-key"}


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "server.pem")


def connect(kind, **config):
    connection = Connection(kind=kind)
    connection.configure(connection.settings_form.parse(config))
    return connection.service()


def ok(call):
    return Answer(200, {"data": [1]})


def test_every_connection_has_the_settings():
    for kind in registry.services().values():
        wanted = {"timeout", "ca_certificate", *(["proxy"] if issubclass(kind, WebService) else [])}
        assert wanted <= kind.form.base_fields.keys(), kind.name


def test_a_call_ends_at_its_connections_timeout():
    over = threading.Event()
    with FakeServer(lambda call: over.wait(20) and Answer()) as fake:
        with pytest.raises(Unavailable, match="within 1 s") as caught:
            connect("openai", url=fake.url, timeout=1).complete({}, 5)
        over.set()
    assert caught.value.uncertain


def test_a_shutdown_waits_for_a_call_with_a_long_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(long_calls, "SETTLE_SECONDS", 0)
    status_files, waits = StatusFiles(tmp_path, os.getpgrp()), []

    def answer(call):
        status_files._show_long_call()
        waits.append(status_files.may_finish(time.monotonic() - 1))
        return Answer()

    status_files.begin_task()
    with FakeServer(answer) as fake:
        for timeout in (30, 90, 30):
            service(fake.url, timeout=timeout).call("GET", "/")
    assert waits == [False, True, False]


def test_a_private_authority_is_trusted_by_its_own_connection_alone(authority, tmp_path):
    with authority.secure(FakeServer(ok)) as fake:
        assert "Models: 1" in connect("openai", url=fake.url, ca_certificate=authority.pem).test()
        for other in ("", Authority(tmp_path / "other.pem").pem):
            with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
                connect("openai", url=fake.url, ca_certificate=other).test()
    assert [call.path for call in fake.calls] == ["/models", "/chat/completions"]


@pytest.mark.parametrize("security", ["tls", "starttls"])
def test_mail_servers_with_a_private_authority(authority, security):
    tls = {"ssl_context" if security == "tls" else "tls_context": authority.server}
    smtp = Controller(Mailbox(), hostname="127.0.0.1", port=free_port(), server_hostname="localhost", **tls)
    smtp.start()
    try:
        with FakeImap() as imap:
            imap.tls, imap.starttls = authority.server, security == "starttls"
            account = {"port": imap.port, "username": "ann", "password": imap.password}
            for kind, config in (("smtp", {"port": smtp.port}), ("imap", account)):
                config |= {"host": "127.0.0.1", "security": security}
                assert "let us in" in connect(kind, **config, ca_certificate=authority.pem).test()
                with pytest.raises(Failure, match="certificate"):
                    connect(kind, **config).test()
    finally:
        smtp.stop()


@pytest.mark.parametrize("encrypted", [False, True])
def test_calls_go_through_the_proxy(authority, monkeypatch, encrypted):
    # Each call then opens a new connection, which needs its tunnel again.
    monkeypatch.setattr(http, "FRESH_SECONDS", 0)
    server = authority.secure(FakeServer(ok)) if encrypted else FakeServer(ok)
    with server as fake, Proxy("Basic YW5uOnNlc2FtZQ==") as proxy:
        route = {"proxy": proxy.url, "ca_certificate": authority.pem, "proxy_username": "ann"}
        for number in range(2):
            service(fake.url, **route, proxy_password="sesame").call("POST", "/a", json={"n": number})
        assert [method for method, _target in proxy.seen] == ["CONNECT" if encrypted else "POST"] * 2
        with pytest.raises(Unavailable if encrypted else CredentialsRefused, match="proxy") as caught:
            service(fake.url, **route, proxy_password="wrong").call("POST", "/a")
    assert not caught.value.uncertain
    assert [(call.json, call.headers["Proxy-Authorization"]) for call in fake.calls] == [
        ({"n": 0}, None),
        ({"n": 1}, None),
    ]


def test_a_private_target_is_refused_behind_a_proxy(settings):
    settings.SLUICE_ALLOWED_NETWORKS = [ip_network("127.0.0.1/32")]
    with FakeServer(ok) as fake, Proxy() as proxy, pytest.raises(Broken, match=r"127\.0\.0\.2 is a private"):
        service(fake.url.replace("0.0.1", "0.0.2"), proxy=proxy.url).call("GET", "/")
    assert proxy.seen == []


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"timeout": 301}, "300"),
        ({"ca_certificate": "сертификат"}, "BEGIN CERTIFICATE"),
        ({"ca_certificate": "-----BEGIN PRIVATE KEY-----"}, "private key"),
        ({"proxy": "https://127.0.0.1"}, "http://"),
        ({"headers": {"Host": "a"}}, "itself"),
        ({"headers": {"A": "{{ a }}"}}, "template"),
        ({"secret_headers": "hunter2"}, "Name: value"),
        ({"secret_headers": {"a b": "hunter2"}}, "Name: value"),
    ],
)
def test_wrong_settings_are_refused(config, problem):
    with pytest.raises(SettingsError, match=problem) as caught:
        service("http://127.0.0.1", **config)
    assert "hunter2" not in str(caught.value)


def test_headers_stay_on_the_connections_host():
    with FakeServer(ok) as other, FakeServer(lambda call: Answer(302, b"", {"Location": other.url})) as home:
        service(home.url, headers={"Client-Id": "7"}, secret_headers=SECRET).call("GET", "/")
    sent = [(call.headers["Client-Id"], call.headers["Api-Key"]) for call in home.calls + other.calls]
    assert sent == [("7", "Key hunter2-key"), (None, None)]


def test_secret_headers_are_never_shown_and_do_not_follow_a_new_proxy(sluice, admin):
    with FakeServer(lambda call: Answer(400, {"bad": "hunter2-key"})) as fake:
        crm = {"kind": "http", "url": fake.url, "headers": {"X-A": "1", "X-B": "1"}, "secret_headers": SECRET}
        sluice.load(FORM, step(PING, {"headers": {"x-b": "2"}}), connections={"crm": crm})
        sluice.client.force_login(admin)
        page = f"/admin/processors/connection/{Connection.objects.get().pk}/change/"
        shown = sluice.client.get(page)
        form = {"name": "crm", "config-url": fake.url, "config-auth": "bearer", "config-retry_unit": "seconds"}
        form |= {"config-headers-name": ["X-A", "X-B"], "config-headers-value": ["1", "1"], "config-timeout": 60}
        refused = sluice.client.post(page, form | {"config-proxy": fake.url})
        assert "enter this again" in refused.text
        assert sluice.client.post(page, form).status_code == 302
        sluice.post({"id": 1})
        sluice.drain()
    [call] = fake.calls
    assert [call.headers.get_all(name) for name in ("X-A", "X-B", "Api-Key")] == [["1"], ["2"], ["Key hunter2-key"]]
    stored = list(Connection.objects.values())
    assert (stored[0]["config"]["timeout"], stored[0]["generation"]) == (60, 0)
    assert "***" in str(sluice.queue())
    for text in (shown.text, refused.text, stored, sluice.queue(), sluice.command("export_funnel", "leads")):
        assert "hunter2" not in str(text)


def test_gzip_is_asked_for_and_bounded_by_its_unpacked_size():
    def answer(call):
        content = b"[1]" if call.path == "/small" else b" " * (http.REPLY_LIMIT + 1)
        return Answer(200, gzip.compress(content), {"Content-Encoding": call.headers["Accept-Encoding"]})

    with FakeServer(answer) as fake:
        assert service(fake.url).call("GET", "/small").json() == [1]
        with pytest.raises(Invalid, match="over 10 MB"):
            service(fake.url).call("GET", "/large")


@pytest.mark.parametrize(
    ("header", "config", "seconds"),
    [
        ("X-Ratelimit-Retry", {}, 1500),
        ("X-Lognex-Retry-After", {}, 1.5),
        ("X-Wait", {"retry_header": "x-wait"}, 1500),
        ("X-Wait", {"retry_header": "X-Wait", "retry_unit": "milliseconds"}, 1.5),
        ("X-Wait", {}, None),
    ],
)
def test_a_vendors_retry_header(header, config, seconds):
    assert failure_for(lambda call: Answer(429, b"", {header: "1500"}), **config).retry_after == seconds


@pytest.mark.parametrize(("way", "tries"), [("", 2), ("basic", 1)])
def test_a_client_secret_by_basic(sluice, crm, way, tries):
    def grant(call):
        if call.headers["Authorization"] != "Basic YXBwOmElMkJi" or b"client_secret" in call.body:
            return Answer(401, {"error": "invalid_client"})
        return Answer(200, {"access_token": crm.token})

    with FakeServer(grant) as issuer:
        oauth = {"auth": "client_credentials", "token_url": issuer.url, "client_id": "app", "client_secret": "a+b"}
        sluice.load(FORM, PING, connections={"crm": {"kind": "http", "url": crm.url, "client_auth": way, **oauth}})
        sluice.post({"id": 1})
        sluice.drain()
    assert (len(issuer.calls), [call.json for call in crm.calls], sluice.queue()) == (tries, [{"id": 1}], [])
