"""OAuth2 for calls out, and signatures for posts in."""

import base64
from urllib.parse import parse_qsl

import pytest

from processors.models import Connection
from tests.driver import FORM, HOOK, PING, SAVE, step
from tests.fakes.server import Answer, FakeServer


class Issuer(FakeServer):
    """Each grant revokes the last access token, and each refresh token works once."""

    def __init__(self, crm):
        super().__init__()
        self.crm, self.refresh = crm, "refresh-0"

    def answer(self, call):
        form = dict(parse_qsl(call.body.decode()))
        if form.get("client_secret") != "client-secret" or form.get("refresh_token", self.refresh) != self.refresh:
            return Answer(400, {"error": "invalid_grant", "echo": form})
        self.crm.token, self.refresh = f"access-{len(self.calls)}", f"refresh-{len(self.calls)}"
        return Answer(200, {"access_token": self.crm.token, "refresh_token": self.refresh, "expires_in": 600})


@pytest.fixture(params=["client_credentials", "refresh_token"])
def issuer(request, sluice, crm):
    with Issuer(crm) as fake:

        def load(**changes):
            oauth = {"auth": request.param, "token_url": fake.url, "client_id": "app", "client_secret": "client-secret"}
            oauth |= {"refresh_token": "refresh-0"} if request.param == "refresh_token" else {}
            connections = {"crm": {"kind": "http", "url": crm.url, **oauth, **changes}}
            sluice.load(FORM, step(PING, parallel_calls=8), connections=connections)

        fake.load = load
        yield fake


def send(sluice, first):
    sluice.post([{"id": number} for number in range(first, first + 16)])
    sluice.drain()


def test_there_is_one_refresh_however_many_ask_when_a_token_expires_or_is_revoked(sluice, clock, crm, issuer):
    issuer.load()
    send(sluice, 0)
    assert len(issuer.calls) == 1
    # Importing the file again must not bring back the refresh token that was used up.
    issuer.load()
    clock.advance(minutes=10)
    send(sluice, 100)
    crm.token = "revoked"
    send(sluice, 200)
    assert (len(issuer.calls), len(crm.events)) == (3, 48)
    assert "access-" not in Connection.objects.get().sealed_tokens


def test_a_refused_grant_is_refused_credentials_with_no_secret_in_the_error(sluice, issuer):
    issuer.load(client_secret="wrong-secret")
    send(sluice, 0)
    error = sluice.runs("ping")[0]["error"]
    assert (sluice.packets("ping"), "invalid_grant" in error) == ({"waiting": 16}, True)
    assert [secret for secret in ("wrong-secret", "refresh-0") if secret in error] == []


SIGNED = {"webhook-id": "msg_1", "webhook-timestamp": "1700000000"}
SIGNATURE = "v1,rkwp5YuvdrMkcu0ZhuMsXoTg44mHAr1Q0+FFgFpXsjY="


@pytest.mark.parametrize(
    ("signature", "body", "late", "status"),
    [
        (SIGNATURE, '{"a":1}', 300, 200),
        (f"v1,old {SIGNATURE}", '{"a":1}', -5, 200),
        (SIGNATURE, '{"a":2}', 0, 401),
        (SIGNATURE, '{"a":1}', 301, 401),
        ("", '{"a":1}', 0, 401),
    ],
)
def test_a_standard_webhooks_signature(sluice, clock, signature, body, late, status):
    secret = "whsec_" + base64.b64encode(b"0123456789abcdef" * 2).decode()
    sluice.load(step(FORM, {"key": "", "signature": "standard", "signing_secret": secret}), SAVE)
    clock.set("2023-11-14T22:13:20+00:00")
    clock.advance(seconds=late)
    headers = {**SIGNED, "webhook-signature": signature}
    assert sluice.client.post(f"/hooks/{HOOK}", body, "application/json", headers=headers).status_code == status
    assert sluice.balance().get("received", 0) == (status == 200)
