from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from django import db

from funnels import admission
from funnels.models import Processor, Record, Run
from scheduling.engine import worker
from scheduling.triggers import intake
from tests.driver import FORM, HOOK, SAVE, Sluice, step
from tests.processes import wait_for


def post_together(*bodies):
    """The replies to posts that stand in line, in this order, before any is stored."""

    def post(body):
        sender = Sluice()
        sender.client.raise_request_exception = False
        try:
            return sender.post(body)
        finally:
            db.connection.close()

    intake.source_at(address := Processor.hook_address(HOOK))
    line, replies = intake._lines[address], []
    with ThreadPoolExecutor(len(bodies)) as pool, line.turn:
        for body in bodies:
            replies.append(pool.submit(post, body))
            wait_for(lambda: len(line.waiting) == len(replies))
    del intake._lines[address]
    return [reply.result() for reply in replies]


def test_posts_that_come_together_are_stored_once_and_answered_each_for_itself(sluice):
    sluice.load(FORM, SAVE)
    sluice.post({"id": 1})
    with mock.patch.object(admission, "admit", wraps=admission.admit) as admit:
        replies = post_together({"id": 2}, [{"id": 1}, {"id": 2}, {"id": 3}, {"id": 3}], {"id": 3}, {"id": 4})
    assert [tuple(reply.json().values()) for reply in replies] == [(1, 0), (1, 3), (0, 1), (1, 0)]
    assert admit.call_count == 1
    sluice.drain()
    assert sluice.balance() == {"received": 8, "duplicates": 4, "delivered": 4}


def test_a_fault_in_one_post_does_not_refuse_the_others(sluice):
    def admit(source, arrivals, landing, real=admission.admit, **options):
        admitted = real(source, arrivals, landing, **options)
        if {"id": 2} in [arrival.data for arrival in arrivals]:
            raise db.DataError("This one cannot be stored.")
        return admitted

    sluice.load(FORM)
    with mock.patch.object(admission, "admit", admit):
        assert [reply.status_code for reply in post_together({"id": 1}, {"id": 2}, {"id": 3})] == [200, 503, 200]
    assert sorted(Record.objects.values_list("key", flat=True)) == ["1", "3"]


def test_with_the_database_away_the_whole_group_is_refused(sluice):
    sluice.load(FORM)
    with mock.patch.object(admission, "admit", side_effect=db.OperationalError) as admit:
        assert [reply.status_code for reply in post_together({"id": 1}, {"id": 2})] == [503, 503]
    assert admit.call_count == 1


def test_a_changed_token_stops_working_in_a_crowd_too(sluice):
    sluice.load(FORM)
    sluice.post({"id": 1})
    line = intake._lines[Processor.hook_address(HOOK)]
    sluice.load(step(FORM, {"token": "another-token-0123456789"}))
    with mock.patch.multiple(line, senders=2, read_at=line.read_at - intake.SHARED_SECONDS):
        assert sluice.post({"id": 2}).status_code == 404


def test_only_an_event_on_the_heels_of_another_waits_for_more(sluice, clock):
    def next_waits(number):
        sluice.post({"id": number})
        waits = worker.is_in_burst(Run.objects.get(status="queued"))
        worker.drain()
        return waits

    sluice.load(FORM, SAVE)
    assert [next_waits(1), next_waits(2)] == [False, True]
    clock.advance(seconds=1)
    assert not next_waits(3)
