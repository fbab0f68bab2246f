"""Connections under stress: limits, pauses, the breaker and refused credentials."""

from datetime import timedelta

import pytest
from django.utils import timezone
from django.utils.http import http_date

from funnels.models import Packet
from processors import registry
from processors.contract import Arrival, Page, PollingSource
from processors.fields import ConnectionField
from processors.models import Connection
from processors.sources import SourceForm
from reliability.delivery import calls, rate_limits
from scheduling.actions import editing
from scheduling.engine import batches
from tests.driver import FORM, PING, SAVE, step
from tests.fakes.server import Answer, FakeServer

pytestmark = pytest.mark.usefixtures("clock", "waits")
ONE_BY_ONE = step(PING, parallel_calls=1)
ORDERS = "another-test-token-0123456789"


@pytest.fixture
def two_funnels(sluice, crm):
    sluice.load(FORM, ONE_BY_ONE, crm=crm)
    sluice.load(step(FORM, {"token": ORDERS}), ONE_BY_ONE, crm=crm, slug="orders")


def called(crm):
    return [call.json["id"] for call in crm.calls]


def test_funnels_share_the_turns_of_a_rate_limit(two_funnels, send, waits):
    Connection.objects.update(calls_per_second=2)
    send(1, 2)
    send(3, 4, token=ORDERS)
    assert waits == [0.5, 1, 1.5]


def test_a_packet_whose_turn_is_far_off_is_parked_until_then(sluice, two_funnels, crm, send, later):
    Connection.objects.update(calls_per_second=0.1)
    send(1, 2, 3)
    assert sluice.packets("ping") == {"done": 2, "parked": 1}
    later(seconds=20)
    assert called(crm) == [1, 2, 3]


@pytest.mark.parametrize(("status", "as_date"), [(429, False), (429, True), (503, False)])
def test_retry_after_pauses_every_funnel_and_spends_no_attempt(two_funnels, crm, send, later, status, as_date):
    crm.fail(status, **{"Retry-After": http_date(timezone.now().timestamp() + 3600) if as_date else 3600})
    send(1, 2)
    send(3, token=ORDERS)
    crm.recover()
    later(seconds=3599)
    assert (called(crm), Packet.objects.filter(attempts__gt=0).count()) == ([1], 0)
    later(seconds=1)
    assert sorted(event["id"] for event in crm.events) == [1, 2, 3]


def test_after_a_day_of_pauses_all_that_waited_are_queued(sluice, two_funnels, crm, send, later):
    crm.fail(429, **{"Retry-After": 4 * 3600})
    send(1, 2, 3)
    for _pause in range(6):
        assert sluice.queue() == []
        later(hours=4)
    assert [entry["failure"] for entry in sluice.queue()] == ["rate_limited"] * 3


def test_a_429_with_no_retry_after_goes_by_the_ladder(sluice, two_funnels, crm, send, later):
    crm.fail(429)
    send(1)
    for tries, seconds in enumerate([30, 120, 600], 1):
        assert Connection.objects.get().paused_until == timezone.now() + timedelta(seconds=seconds)
        later(seconds=seconds - 1)
        assert len(crm.calls) == tries
        later(seconds=1)
    assert (len(crm.calls), [entry["failure"] for entry in sluice.queue()]) == (4, ["rate_limited"])


@pytest.mark.parametrize(("limit", "rates"), [(8, [4, 8, 8]), (None, [1, 2, 4, 8, 16, 32, None])])
def test_after_a_pause_the_rate_is_lower_and_recovers(two_funnels, crm, clock, send, later, waits, limit, rates):
    Connection.objects.update(calls_per_second=limit)
    crm.fail(429, **{"Retry-After": 60})
    send(1, 2)
    crm.recover()
    later(seconds=60)
    assert waits == [1 / rates[0]]
    for expected in rates:
        assert rate_limits.rate(Connection.objects.get(), timezone.now()) == expected
        clock.advance(minutes=1)


def test_the_breaker_spares_a_dead_service_and_loses_nothing(sluice, two_funnels, crm, send, later):
    crm.fail(503)
    send(*range(20))
    assert (len(crm.calls), Packet.objects.filter(state="parked", attempts=1).count()) == (5, 20)
    crm.recover()
    later(seconds=30)
    assert (len(crm.events), sluice.balance()) == (20, {"received": 20, "delivered": 20})


def test_failures_between_successes_do_not_trip_the_breaker(two_funnels, crm, send):
    crm.before = lambda call: Answer(503) if call.json["id"] % 5 else None
    send(*range(20))
    assert len(crm.calls) == 20


def test_a_batch_that_is_slow_to_prepare_still_makes_its_calls(two_funnels, crm, send, monkeypatch):
    seconds = [1.0]
    monkeypatch.setattr(calls, "time", type("Time", (), {"monotonic": lambda: seconds[0]}))

    def prepare_slowly(kind, item):
        assert len(seconds) == 1, "the same batch again"
        seconds.insert(0, 60.0)
        return {"method": "POST", "path": "/events", "headers": {}, "json": item.data}

    monkeypatch.setattr(registry.kind("http_request"), "prepare", prepare_slowly)
    send(1)
    assert called(crm) == [1]


def test_refused_credentials_fail_the_run_and_are_probed_with_another_packet(sluice, two_funnels, crm, send, later):
    crm.fail(401)
    send(1, 2, 3)
    assert ([run["status"] for run in sluice.runs("ping")], sluice.packets("ping")) == (["failed"], {"waiting": 3})
    for minutes, probed in [(9, [1]), (1, [1, 2]), (10, [1, 2, 3])]:
        later(minutes=minutes)
        assert (called(crm), sluice.queue()) == (probed, [])
    crm.recover()
    later(minutes=10)
    assert sluice.balance() == {"received": 3, "delivered": 3}


def test_saving_the_connection_restarts_the_waiting_packets(sluice, two_funnels, crm, send):
    crm.token = "the-new-token"
    send(1, 2)
    connection = Connection.objects.get()
    editing.save_connection(connection, {**connection.config, "token": crm.token})
    sluice.drain()
    assert sluice.balance() == {"received": 2, "delivered": 2}


@pytest.mark.parametrize("refused", [1, 2, 5])
def test_one_record_refused_while_others_pass_is_invalid(sluice, two_funnels, crm, send, later, monkeypatch, refused):
    take, turns = batches.load, iter(range(30))

    def take_without_spinning(job):
        assert next(turns, None) is not None, "the run takes batch after batch, and gets nowhere"
        return take(job)

    monkeypatch.setattr(batches, "load", take_without_spinning)
    crm.before = lambda call: Answer(403) if call.json["id"] == refused else None
    send(1, 2, 3, 4, 5)
    later(minutes=10)
    assert [(entry["key"], entry["failure"]) for entry in sluice.queue()] == [(str(refused), "invalid")]
    assert sluice.balance() == {"received": 5, "delivered": 4, "queued": 1}


class FeedForm(SourceForm):
    connection = ConnectionField("http")


class Feed(PollingSource):
    name = title = help = "feed"
    form = FeedForm

    def read(self, position, size):
        for number in range(position.get("page", 0) + 1, 4):
            yield Page([Arrival(self.context.service.call("GET", f"/{number}").json())], {"page": number})


@pytest.mark.parametrize(
    ("refusal", "pauses"),
    [(Answer(503), [30, 120, 600]), (Answer(429), [30, 120]), (Answer(429, headers={"Retry-After": 900}), [900])],
)
def test_a_source_keeps_what_it_read_and_resumes_from_its_position(sluice, later, monkeypatch, refusal, pauses):
    monkeypatch.setitem(registry.kinds(), "feed", Feed)
    refusals = [refusal] * len(pauses)

    def answer(call):
        return refusals.pop() if call.path == "/2" and refusals else Answer(200, {"page": call.path})

    with FakeServer(answer) as service:
        sluice.load({"name": "feed", "kind": "feed", "config": {"connection": "crm"}}, SAVE, crm=service)
        sluice.command("run_funnel", "leads")
        sluice.drain()
        for seconds in pauses:
            later(seconds=seconds - 1)
            assert sluice.table() == [{"page": "/1"}]
            later(seconds=1)
    assert [call.path for call in service.calls] == ["/1", *["/2"] * (len(pauses) + 1), "/3"]
    assert sluice.balance() == {"received": 3, "delivered": 3}
