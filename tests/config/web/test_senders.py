"""Signatures, handshakes and retries, as particular senders make them."""

import base64
import gzip
import hmac
import json

import pytest

from funnels.models import Record
from tests.driver import FORM, HOOK, PING, SAVE, step

URL, JSON = f"/hooks/{HOOK}", "application/json"
SIGNED_AT, STAMP = "2023-11-14T22:13:20+00:00", "1700000000"
SHORT, NAMED = '{"a":1}', '{"name":"Анна"}'
HEX = "aa9e2e3575f5d7098b6caccd790888c36d5fdb63342a73bada2d6a51747a8494"
BASE64 = "qp4uNXX11wmLbKzNeQiIw21f22M0KnO62i1qUXR6hJQ="
STRIPE = "38877139021993b830af32feea6e18a8da83eb2f6e49ee50bd9e4cf4ca4d3789"
SLACK = "v0=7d06e4dcbb54167f0033658ac8c45abe35b1fa257ff38a448e290762b595f902"
# The packages stripe, slack-sdk and standardwebhooks gave these for NAMED.
STRIPE_NAMED = "5c46f0e90f438eaa9de9caceef2099a5f71fafea66815bfac86fc335946853cf"
SLACK_NAMED = "v0=4f89a89ca7ebec1f2a2efee78e5adcf9d3be0635efe6074ed3b48e9f0029f226"
STANDARD_NAMED = {
    "webhook-id": "msg_1",
    "webhook-timestamp": STAMP,
    "webhook-signature": "v1,CaG65rL1zMy30VfWWYqHSsJlVBxmOejoUiJTBU/KNuI=",
}
UNPADDED = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY"


def load(sluice, scheme, secret="secret", **config):
    sluice.load(step(FORM, {"key": "", "signature": scheme, "signing_secret": secret, **config}), SAVE)


def send(sluice, body, headers):
    return sluice.client.post(URL, body, JSON, headers=headers)


def signed(scheme, body, stamp=0):
    def digest(prefix="", key=b"secret"):
        return hmac.digest(key, (prefix + body).encode(), "sha256")

    return {
        "stripe": {"Stripe-Signature": f"t={stamp},v1={digest(f'{stamp}.', b'whsec_test').hex()}"},
        "slack": {"X-Slack-Request-Timestamp": str(stamp), "X-Slack-Signature": f"v0={digest(f'v0:{stamp}:').hex()}"},
        "github": {"X-Hub-Signature-256": f"sha256={digest().hex()}"},
        "meta": {"X-Hub-Signature-256": f"sha256={digest().hex()}"},
        "shopify": {"X-Shopify-Hmac-Sha256": base64.b64encode(digest()).decode()},
        "telegram": {"X-Telegram-Bot-Api-Secret-Token": "secret"},
    }[scheme]


@pytest.mark.parametrize(
    ("scheme", "secret", "body", "headers"),
    [
        ("standard", UNPADDED, NAMED, STANDARD_NAMED),
        ("stripe", "whsec_test", SHORT, {"Stripe-Signature": f"t={STAMP},v1=00,v0=11,v1={STRIPE}"}),
        ("stripe", "whsec_test", NAMED, {"Stripe-Signature": f"t={STAMP},v1={STRIPE_NAMED}"}),
        ("slack", "secret", SHORT, {"X-Slack-Signature": SLACK, "X-Slack-Request-Timestamp": STAMP}),
        ("slack", "secret", NAMED, {"X-Slack-Signature": SLACK_NAMED, "X-Slack-Request-Timestamp": STAMP}),
        ("github", "secret", SHORT, {"X-Hub-Signature-256": f"sha256={HEX}"}),
        ("meta", "secret", SHORT, {"X-Hub-Signature-256": f"sha256={HEX}"}),
        ("shopify", "secret", SHORT, {"X-Shopify-Hmac-Sha256": BASE64}),
        ("woocommerce", "secret", SHORT, {"X-WC-Webhook-Signature": BASE64}),
        ("hmac", "secret", SHORT, {"X-Signature": HEX.upper()}),
        ("hmac", "secret", SHORT, {"X-Signature": f"sha256={BASE64}"}),
    ],
)
def test_only_the_signed_body_is_stored(sluice, clock, scheme, secret, body, headers):
    load(sluice, scheme, secret)
    clock.set(SIGNED_AT)
    for wrong_body, wrong_headers in [(body + " ", headers), (body, {}), (body, dict.fromkeys(headers, "é"))]:
        assert send(sluice, wrong_body, wrong_headers).status_code == 401
    assert not Record.objects.exists()
    assert send(sluice, body, headers).json() == {"stored": 1, "duplicates": 0}
    kept = Record.objects.get().meta["headers"]
    assert all(name.endswith(("-id", "-timestamp")) or name.startswith("content-") for name in kept)
    for late in (301, -301):
        clock.set(SIGNED_AT)
        clock.advance(seconds=late)
        assert send(sluice, body, headers).status_code == (401 if scheme in ("standard", "stripe", "slack") else 200)


def test_stripes_other_schemes_and_a_wrong_telegram_token_are_refused(sluice, clock):
    clock.set(SIGNED_AT)
    load(sluice, "stripe", "whsec_test")
    assert send(sluice, SHORT, {"Stripe-Signature": f"t={STAMP},v0={STRIPE}"}).status_code == 401
    load(sluice, "telegram")
    assert send(sluice, SHORT, {"X-Telegram-Bot-Api-Secret-Token": "secret2"}).status_code == 401


def test_woocommerce_signs_with_its_secrets_entities_decoded(sluice):
    load(sluice, "woocommerce", "a&amp;b&#039;&copy")
    signature = base64.b64encode(hmac.digest(b"a&b'&copy", SHORT.encode(), "sha256")).decode()
    assert send(sluice, SHORT, {"X-WC-Webhook-Signature": signature}).status_code == 200


def test_the_general_scheme_follows_its_settings(sluice):
    load(sluice, "hmac", signature_header="X-Proof", signature_form="hex", signature_hash="sha1")
    digest = hmac.digest(b"secret", SHORT.encode(), "sha1")
    for headers in ({"X-Signature": digest.hex()}, {"X-Proof": base64.b64encode(digest).decode()}, {"X-Proof": HEX}):
        assert send(sluice, SHORT, headers).status_code == 401
    assert send(sluice, SHORT, {"X-Proof": digest.hex()}).status_code == 200
    assert "x-proof" not in Record.objects.get().meta["headers"]


def test_a_gzip_body_is_signed_packed_or_unpacked(sluice):
    load(sluice, "hmac")
    packed = gzip.compress(SHORT.encode())
    for signature, status in [("00", 401), (HEX, 200), (hmac.digest(b"secret", packed, "sha256").hex(), 200)]:
        assert send(sluice, packed, {"X-Signature": signature, "Content-Encoding": "gzip"}).status_code == status


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"signature": "github"}, "secrets are missing"),
        ({"signature": "stripe", "signing_secret": "sk_live_1"}, "whsec_"),
        ({"signature": "telegram", "signing_secret": "123:bot-token"}, "secret_token"),
        ({"signature": "github", "signing_secret": "s", "signature_header": "X-Own"}, "only for"),
    ],
)
def test_settings_that_could_not_work_are_refused(sluice, config, said):
    document = {"slug": "leads", "owner": "admin", "processors": [step(FORM, config)]}
    assert said in sluice.load_text(json.dumps(document), status=2)


def test_handshakes_are_answered_and_store_nothing(sluice, clock):
    clock.set(SIGNED_AT)
    load(sluice, "woocommerce")
    assert sluice.client.post(URL, "webhook_id=12", "application/x-www-form-urlencoded").status_code == 200
    assert [sluice.client.generic(method, URL).status_code for method in ("GET", "HEAD")] == [200, 200]
    assert [sluice.client.get(path).status_code for path in (f"{URL}?name=Ann", f"{URL}x")] == [405, 404]

    subscribe = {"hub.mode": "subscribe", "hub.challenge": "<b>1158"}
    assert sluice.client.get(URL, {**subscribe, "hub.verify_token": ""}).status_code == 403
    load(sluice, "meta", verify_token="abc")
    assert sluice.client.get(URL, {**subscribe, "hub.verify_token": "abd"}).status_code == 403
    reply = sluice.client.get(URL, {**subscribe, "hub.verify_token": "abc"})
    assert (reply.status_code, reply.text, reply["Content-Type"]) == (200, "<b>1158", "text/plain; charset=utf-8")

    load(sluice, "slack")
    body = '{"type": "url_verification", "challenge": "3eZ"}'
    assert send(sluice, body, {}).status_code == 401
    assert send(sluice, body, signed("slack", body, STAMP)).json() == {"challenge": "3eZ"}

    load(sluice, "github")
    assert send(sluice, SHORT, signed("github", SHORT) | {"X-GitHub-Event": "ping"}).status_code == 200
    assert (Record.objects.count(), sluice.balance()) == (0, {})


@pytest.mark.parametrize("key", ["", "{{ order }}"])
@pytest.mark.parametrize(
    ("scheme", "field", "header"),
    [
        ("stripe", "id", ""),
        ("slack", "event_id", ""),
        ("telegram", "update_id", ""),
        ("meta", "entry", ""),
        ("github", "", "X-GitHub-Delivery"),
        ("shopify", "", "X-Shopify-Webhook-Id"),
    ],
)
def test_a_late_retry_reaches_no_receiver_again(sluice, clock, crm, key, scheme, field, header):
    secret = "whsec_test" if scheme == "stripe" else "secret"
    sluice.load(step(FORM, {"key": key, "signature": scheme, "signing_secret": secret}), PING, crm=crm)
    clock.set(SIGNED_AT)
    for hour, (delivery, state) in enumerate([(1, "open"), (2, "paid"), (1, "open")]):
        body = json.dumps({"order": 7, "state": state} | ({field: delivery} if field else {}))
        headers = signed(scheme, body, int(STAMP) + 3600 * hour) | ({header: str(delivery)} if header else {})
        reply = send(sluice, body, headers)
        sluice.drain()
        clock.advance(hours=1)
    assert (reply.json(), len(crm.events)) == ({"stored": 0, "duplicates": 1}, 2)
    assert all(record.key == ("7" if key else record.content_hash) for record in Record.objects.all())
