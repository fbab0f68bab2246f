"""Calls that are in flight together share the ledger's commits."""

import time

import pytest
from django import db

from reliability import queries
from reliability.delivery import rate_limits
from reliability.delivery.commits import Commits
from reliability.models import IdempotencyKey
from tests.driver import DEAL, FORM, PING, step

both_kinds = pytest.mark.parametrize("kind", [DEAL, PING], ids=["upsert", "blind send"])


@pytest.fixture
def commits(monkeypatch):
    """For each commit, the number of calls that it began. The disk is slow, so that others gather meanwhile."""
    sizes, commit = [], Commits._commit

    def slow(self, starts, ends):
        sizes.append(len(starts))
        time.sleep(0.05)
        return commit(self, starts, ends)

    monkeypatch.setattr(Commits, "_commit", slow)
    return sizes


def send(sluice, crm, kind, count):
    sluice.load(FORM, step(kind, parallel_calls=8), crm=crm)
    sluice.post([{"id": number} for number in range(count)])
    sluice.drain()


def committed(state):
    """The record keys in that state, as a fake's thread sees them."""
    try:
        return {key.split()[0] for key in IdempotencyKey.objects.filter(state=state).values_list("key", flat=True)}
    finally:
        db.connection.close()


@both_kinds
def test_calls_share_commits(sluice, crm, commits, kind):
    send(sluice, crm, kind, 32)
    assert sluice.balance() == {"received": 32, "delivered": 32}
    assert sum(commits) == 32
    assert len(commits) < 32


@both_kinds
def test_a_key_is_committed_before_its_call_and_no_thread_has_two_begun(sluice, crm, commits, kind):
    seen = {}
    crm.before = lambda call: seen.update({str(call.json["id"]): committed("begun")} if call.body else {})
    send(sluice, crm, kind, 20)
    assert len(seen) == 20
    assert all(key in begun and len(begun) <= 8 for key, begun in seen.items())


def test_a_slow_call_holds_up_neither_the_others_nor_their_outcomes(sluice, crm):
    done = set()

    def answer_last(call):
        deadline = time.monotonic() + 20
        while call.json["id"] == 0 and len(done) < 11 and time.monotonic() < deadline:
            done.update(committed("done"))
            time.sleep(0.02)

    crm.before = answer_last
    send(sluice, crm, PING, 12)
    assert done == {str(number) for number in range(1, 12)}


@both_kinds
@pytest.mark.parametrize(("state", "calls"), [("begun", 11), ("done", 12)])
def test_a_line_that_cannot_be_saved_fails_only_its_own_record(sluice, crm, commits, monkeypatch, kind, state, calls):
    save_lines = queries.save_lines

    def picky(lines):
        if any(line.key.split()[0] == "5" and line.state == state for line in lines):
            raise ValueError
        save_lines(lines)

    monkeypatch.setattr(queries, "save_lines", picky)
    send(sluice, crm, kind, 12)
    assert [entry["key"] for entry in sluice.queue()] == ["5"]
    assert sluice.packets(kind["name"]) == {"done": 11, "queued": 1}
    assert len([call for call in crm.calls if call.body]) == calls


def test_outcomes_wait_out_a_database_that_is_away(sluice, crm, commits, monkeypatch):
    save_lines, outages = queries.save_lines, [db.OperationalError()]

    def away_once(lines):
        if outages and len(crm.events) == 8 and any(line.state == "done" for line in lines):
            raise outages.pop()
        save_lines(lines)

    monkeypatch.setattr(queries, "save_lines", away_once)
    send(sluice, crm, PING, 8)
    assert (outages, len(crm.events)) == ([], 8)
    assert sluice.balance() == {"received": 8, "delivered": 8}


def test_calls_share_a_look_at_the_connection_but_see_their_own_pause_at_once(sluice, crm, monkeypatch):
    looks, limits_of = [], queries.limits_of
    monkeypatch.setattr(queries, "limits_of", lambda pk: looks.append(pk) or limits_of(pk))
    monkeypatch.setattr(rate_limits, "LOOK_LASTS_SECONDS", 3600)
    send(sluice, crm, DEAL, 8)
    assert len(looks) == 1

    gate = rate_limits.Gate(looks[0])
    gate.enter()
    gate.pause(30)
    with pytest.raises(rate_limits.Paused):
        gate.enter()
