"""Leaves records that wait for each other, half a replay, and a two-way sync between a write and its echo.

It also stores what those rely on, and what lets people in: a value, a kept file, an API token and an authenticator app.
"""

import itertools
from contextlib import contextmanager

from django.core.files.uploadedfile import SimpleUploadedFile

from tests.compatibility.in_flight import token
from tests.compatibility.receivers import CONNECTIONS, reachable_at
from tests.config.admin.people.conftest import Phone, log_in
from tests.crashes import crashing
from tests.driver import FORM, PING, step
from tests.factories import UserFactory
from tests.fakes.contacts import FakeContacts
from tests.reliability.two_way.pair import ANN, Pair
from tests.scheduling.replay.leads import RIGHT, WRITE, WRONG, lead

SIDES = {"a": "http://127.0.0.1:18003", "b": "http://127.0.0.1:18004"}
SCAN = b"%PDF-1.4 a scan"


@contextmanager
def pair_holding(sluice, clock, rows):
    """`rows` has a list of contacts for each side."""
    a, b = fakes = FakeContacts(), FakeContacts()
    for fake, side in zip(fakes, SIDES, strict=True):
        fake.rows = {row["id"]: dict(row) for row in rows[side]}
        fake._ids = itertools.count(len(fake.rows) + 1)
        # Each change takes the fake a second, and must come after the stored ones.
        fake._seconds = itertools.count(1000 if fake.rows else 0)
    with reachable_at(SIDES["a"], a), reachable_at(SIDES["b"], b):
        a.url, b.url = SIDES.values()
        yield Pair(sluice, clock, a, b)


def _send(what, name="send", **changes):
    return step(PING, {"body": {"what": what}}, name=name, **changes)


def _hook(sluice, slug, *steps, **config):
    sluice.load(step(FORM, {"token": token(slug), **config}), *steps, slug=slug, connections=CONNECTIONS)


def _post(sluice, slug, *bodies):
    assert sluice.post(bodies, token(slug)).json()["stored"] == len(bodies)
    sluice.drain()


def _join(sluice):
    """One line has come to the join, and the other is in the queue."""
    _hook(
        sluice,
        "join",
        {"name": "lines", "kind": "split", "config": {"field": "items", "key": "{{ sku }}"}},
        {"name": "priced", "kind": "validate", "config": {"required": ["price"]}},
        {"name": "order", "kind": "join", "config": {"split": "lines", "save_as": "positions"}},
        _send("order {{ id }} of {{ positions | map: 'price' | join: '+' }}"),
    )
    _post(sluice, "join", {"id": 1, "items": [{"sku": "a", "price": 5}, {"sku": "b"}]})


def _group(sluice):
    """One group has gone, and the next is open."""
    config = {"by": "{{ city }}", "sum": ["amount"], "close_size": 2}
    sluice.command("vars", "set", "currency", "EUR")
    digest = _send("{{ group }} {{ sums.amount }} {{ meta.vars.currency }}")
    _hook(sluice, "group", {"name": "digest", "kind": "group", "config": config}, digest)
    _post(sluice, "group", *({"id": amount, "city": "Riga", "amount": amount} for amount in (1, 2, 4)))


def _await(sluice):
    """Two orders wait for their payments, and a payment for its order."""
    config = {"event": "payments", "match": "{{ id }}", "event_match": "{{ order }}", "timeout": "2h"}
    _hook(
        sluice,
        "await",
        {"name": "paid", "kind": "await", "config": config},
        _send("ship {{ id }}", "ship", after="paid.yes"),
        _send("remind {{ id }}", "remind", after="paid.no"),
        step(FORM, {"token": token("payments"), "key": "payment-{{ order }}"}, name="payments"),
    )
    _post(sluice, "await", {"id": 1}, {"id": 2})
    _post(sluice, "payments", {"order": 3})


def _assign(sluice):
    config = {"among": ["ann", "bo", "cy"], "by": "{{ client }}", "save_as": "manager"}
    _hook(sluice, "assign", {"name": "who", "kind": "assign", "config": config}, _send("{{ id }} to {{ manager }}"))
    _post(sluice, "assign", {"id": 1, "client": "x"}, {"id": 2, "client": "y"})


def _kept_file(sluice):
    config = {"path": "/files", "format": "multipart", "body": {"scan": "{{ scan }}"}}
    _hook(sluice, "scans", step(PING, config, mode="manual"), keep_files=True)
    scan = SimpleUploadedFile("scan.pdf", SCAN, "application/pdf")
    assert sluice.client.post(f"/hooks/{token('scans')}", {"id": 1, "scan": scan}).json()["stored"] == 1
    sluice.drain()


def _sync(sluice, clock):
    """`b` has been written to, and not read since."""
    with pair_holding(sluice, clock, {"a": [], "b": []}) as pair:
        pair.start()
        pair.a.edit(ANN, name="written")
        pair.run("a")
        return {side: list(fake.rows.values()) for side, fake in pair.sides.items()}


def _replay(sluice):
    """Its worker dies after the first of three deals."""
    deal = step(WRITE, parallel_calls=1)
    _hook(sluice, "replay", WRONG, deal, _send("thanks {{ id }}"))
    _post(sluice, "replay", lead(1), lead(2), lead(3))
    _hook(sluice, "replay", RIGHT, deal, _send("thanks {{ id }}"))
    sluice.command("replay", "replay", "--from", "map", "--reason", "The discount")
    with crashing("before the call", survive=1):
        sluice.drain()


def _ways_in(sluice, clock):
    UserFactory(username="olga")
    phone = Phone(log_in(), clock)
    return {
        "token": sluice.command("api_token", "create", "admin").strip(),
        "app key": phone.key.hex(),
        "recovery code": phone.recovery[0],
    }


def leave(sluice, crm, clock):
    """Returns what the receivers hold, and what people would have noted down."""
    stored = {"contacts": _sync(sluice, clock), **_ways_in(sluice, clock)}
    for part in (_join, _group, _await, _assign, _kept_file, _replay):
        part(sluice)
    return {**stored, "deals": list(crm.deals.values()), "events": crm.events}
