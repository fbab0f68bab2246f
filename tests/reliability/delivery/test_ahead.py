"""For a fast receiver, an upsert's keys are begun ahead of their calls."""

import threading

import pytest
from django import db

from reliability.delivery import ahead
from reliability.models import IdempotencyKey
from tests.crashes import crashing
from tests.driver import DEAL, FORM, PING, step
from tests.fakes.server import Answer
from tests.processes import wait_for

pytestmark = pytest.mark.usefixtures("keys_begun_ahead")
EVERY_KEY = sorted(map(str, range(40)))


def post(sluice, crm, kind=DEAL):
    sluice.load(FORM, step(kind, parallel_calls=2), crm=crm)
    sluice.post([{"id": number} for number in range(40)])


def begun():
    try:
        return {key.split()[0] for key in IdempotencyKey.objects.filter(state="begun").values_list("key", flat=True)}
    finally:
        if threading.current_thread() is not threading.main_thread():
            db.connection.close()


@pytest.mark.parametrize(("kind", "goes_ahead"), [(DEAL, True), (PING, False)], ids=["upsert", "blind send"])
def test_only_an_upsert_has_more_keys_begun_than_calls_in_flight(sluice, crm, kind, goes_ahead):
    seen = {}
    crm.before = lambda call: seen.update({str(call.json["id"]): begun()} if call.body else {})
    post(sluice, crm, kind)
    sluice.drain()
    assert sorted(key for key, keys in seen.items() if key in keys) == EVERY_KEY
    assert max(map(len, seen.values())) in (range(3, 15) if goes_ahead else (1, 2))
    assert (begun(), sluice.balance()) == (set(), {"received": 40, "delivered": 40})


def test_keys_that_a_stopped_run_did_not_call_are_given_back_and_go_without_a_wait(sluice, crm):
    crm.before = lambda call: Answer(401, {}) if len(crm.deals) >= 5 else None
    post(sluice, crm)
    sluice.drain()
    lines = IdempotencyKey.objects.exclude(state="done")
    assert lines.count() > 2
    assert set(lines.values_list("state", "rank", "doubt_since")) == {("open", "", None)}
    assert not lines.filter(record_id=None).exists()

    crm.before = lambda call: None
    sluice.run()
    assert crm.keys == EVERY_KEY


def test_after_a_crash_each_record_arrives_once(sluice, clock, crm):
    post(sluice, crm)
    # With no tidying up, as when the process is killed.
    with pytest.MonkeyPatch.context() as patch, crashing("after the call", survive=5):
        patch.setattr("reliability.delivery.commits.Commits._given_back", lambda _commits: [])
        sluice.drain()
    assert len(begun()) > 2

    for _round in range(4):
        clock.advance(minutes=2)
        sluice.drain()
    assert (crm.keys, sluice.queue()) == (EVERY_KEY, [])


def test_keys_are_given_back_while_the_calls_hang(sluice, crm, monkeypatch):
    monkeypatch.setattr(ahead, "SECONDS", 0.05)
    monkeypatch.setattr(ahead.Upcoming, "_count", lambda upcoming: 10)
    monkeypatch.setattr(ahead, "FEWEST", 1)
    answered = threading.Event()

    def hang_until_given_back(call):
        wait_for(lambda: answered.is_set() or (len(begun()) <= 2 < IdempotencyKey.objects.count()), 20)
        db.connection.close()
        answered.set()

    crm.before = hang_until_given_back
    post(sluice, crm)
    sluice.drain()
    assert (answered.is_set(), crm.keys) == (True, EVERY_KEY)
