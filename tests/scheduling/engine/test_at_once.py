"""Steps that follow in their parent's transaction end as they would with a run each."""

import json
import os
import random
import re
from collections import Counter
from contextlib import suppress
from unittest import mock

import pytest
from django.utils import timezone

from funnels.models import Packet, Run
from processors.contract import Outcome
from processors.filters import limits
from processors.kinds.set import Set
from processors.kinds.table import WriteTable
from scheduling.engine import at_once, claims, runner, worker
from scheduling.triggers import intake
from tests.crashes import Killed
from tests.driver import FORM, LABEL, PING, SAVE, UPLOAD, step
from tests.test_speed_guards import recording

SEEDS = int(os.environ.get("SLUICE_TEST_EXAMPLES", 16))
COUNTS = ["handled", "failed", "yes", "no", "parked", "tokens", "duplicates"]
COMPUTING = [
    {"kind": "set", "config": {"fields": {"n": "{{ n | plus: 1 }}", "seen": "{{ meta.key }} {{ meta.revision }}"}}},
    {"kind": "validate", "config": {"fields": {"amount": "number"}}},
    {"kind": "decision", "config": {"conditions": [{"field": "n", "op": "gt", "value": 1}]}},
    {"kind": "check", "config": {"conditions": [{"field": "n", "op": "lt", "value": 3}]}},
]
# What these give depends on the order of their packets, so each gets one parent.
ORDERED = [
    {"kind": "split", "config": {"field": "items"}},
    {"kind": "dedupe", "config": {"by": "{{ n }}"}},
    {"kind": "assign", "config": {"among": ["ann", "bo"], "save_as": "manager"}},
    {"kind": "table", "config": {}},
    step(PING, {"body": {"key": "{{ meta.key }}", "data": "{{ record }}"}}, parallel_calls=1),
]
HINDRANCES = [{"mode": "manual"}, {"delay": "5m"}, {"hourly_limit": 60}, {"run_size": 2}, {"tokens_per_record": 1}]


@pytest.fixture
def in_the_post():
    """As under `serve`, with posts far enough apart."""
    intake.may_work.set()
    with mock.patch.object(intake, "PRESSED_SECONDS", 0):
        yield
    intake.may_work.clear()


def random_steps(dice, slug):
    source_size = dice.choice([3, 10_000, 10_000])
    steps = [
        step(FORM, {"token": f"{slug}-token-0123456789"}, run_size=source_size),
        step(UPLOAD, {"path": f"{slug}/*.csv"}, run_size=source_size),
        {**COMPUTING[0], "name": "first", "after": ["form", "upload"]},
    ]
    ends = ["first"]
    for number in range(dice.randint(3, 6)):
        kind, name = dice.choice([*COMPUTING, *COMPUTING, *ORDERED]), f"step{number}"
        after = sorted(set(dice.choices(ends, k=dice.choice([1, 1, 1, 2]) if kind in COMPUTING else 1)))
        config = {"table": f"{slug}-{name}"} if kind["kind"] == "table" else kind["config"]
        hindrance = dice.choice(HINDRANCES) if dice.random() < 0.25 else {}
        steps.append({**kind, **hindrance, "name": name, "after": after, "config": config})
        if len(after) == 1:
            ends += [f"{name}.yes", f"{name}.no"] if kind["kind"] == "decision" else [name, name]
            ends.append(f"{name}.failure")
    return steps


def random_records(dice):
    return [
        {
            "id": dice.randint(1, 6),
            "n": dice.randint(0, 2),
            "amount": dice.choice(["5", "1 200,50", "five"]),
            "items": dice.choice([[], ["a"], ["a", "b"]]),
        }
        for _record in range(dice.randint(1, 5))
    ]


def story(sluice, clock, crm, seed, slug):
    """The same things happen to a funnel of this slug. Returns what can be seen after each."""
    dice, seen = random.Random(seed), []
    clock.set("2027-03-01 09:00")
    steps = random_steps(dice, slug)
    passport = dice.choice([{}, {}, {}, {}, {"siblings": "sequential"}, {"daily_budget": 4}])
    funnel = sluice.load(*steps, crm=crm, slug=slug, **passport)
    crm.events.clear()
    for number, deed in enumerate(["post", *dice.choices(["post", "file", "whole", "cancel", "wait", "replay"], k=4)]):
        if deed == "post":
            sluice.post(random_records(dice), steps[0]["config"]["token"])
        elif deed in ("file", "whole"):
            sluice.write_csv(random_records(dice), f"{slug}/{number}.csv")
            sluice.command("run_funnel", slug, *(["--auto-only"] if deed == "file" else []))
        elif deed == "cancel":
            sluice.command("cancel_funnel", slug)
        elif deed == "replay":
            sluice.command("replay", slug, "--from", "first", "--reason", "To compare", status=None)
        clock.advance(minutes=6 if deed == "wait" else 0)
        sluice.drain()
        seen.append(visible(sluice, funnel, crm, steps))
    return seen


def visible(sluice, funnel, crm, steps):
    packets = list(Packet.objects.filter(processor__funnel=funnel).select_related("record", "processor", "holder"))
    step_of = {packet.pk: packet.processor.name for packet in packets}
    columns = ["part", "state", "permit", "reason", "sweeping", "branch", "children", "delivered", "note", "size"]
    runs = list(funnel.runs.select_related("processor"))
    run_steps = {run.pk: run.processor.name for run in runs}
    return {
        "packets": Counter(
            json.dumps(
                [
                    *(packet.record.key, packet.record.revision, step_of[packet.pk], step_of.get(packet.parent_id)),
                    *(getattr(packet, name) for name in columns),
                    *(packet.input, packet.kept_output, packet.errors, bool(packet.replay_id)),
                    run_steps.get(packet.run_id),
                ]
            )
            for packet in packets
        ),
        "run log": sum(
            (Counter({(run.processor.name, n): getattr(run, n) for n in COUNTS}) for run in runs), Counter()
        ),
        "tables": [sluice.table(each["config"]["table"]) for each in steps if each["kind"] == "table"],
        "events": Counter(map(json.dumps, crm.events)),
        "queue": Counter(funnel.entries.values_list("key", "processor__name", "error", "status")),
        "balance": sluice.balance(slug=funnel.slug, status=None),
    }


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_funnel_ends_the_same_both_ways(sluice, clock, crm, request, seed):
    with mock.patch.object(at_once, "SECONDS", -1):
        step_by_step = story(sluice, clock, crm, seed, "apart")
    if seed % 2:
        request.getfixturevalue("in_the_post")
    assert story(sluice, clock, crm, seed, "together") == step_by_step


def writes_to_packets(statements):
    return Counter(
        text.split()[0] for text, _values in statements if re.match(r"(INSERT INTO|UPDATE) funnels_packet", text)
    )


def test_an_event_is_in_its_table_when_the_post_is_answered_and_each_packet_is_written_once(sluice, in_the_post):
    sluice.load(FORM, LABEL, SAVE)
    with recording() as statements:
        sluice.post({"id": 1})
    assert sluice.table() == [{"id": 1, "label": "lead 1"}]
    assert writes_to_packets(statements) == {"INSERT": 1}
    lines = [(run["processor"], run["status"], run["handled"]) for run in sluice.runs()]
    assert lines == [(name, "succeeded", 1) for name in ("form", "label", "save")]
    assert worker.drain() == 0


def test_the_workers_are_called_for_the_first_step_that_cannot_follow(sluice, crm, in_the_post):
    sluice.load(FORM, LABEL, PING, crm=crm)
    sluice.post({"id": 1})
    assert [(run["processor"], run["status"]) for run in sluice.runs()][-1] == ("ping", "queued")
    assert (len(crm.events), worker.drain(), len(crm.events)) == (0, 1, 1)


@pytest.mark.parametrize("hold", ["pause", "manual"])
def test_a_post_that_must_wait_is_only_stored(sluice, in_the_post, hold):
    sluice.load(step(FORM, mode="manual" if hold == "manual" else "auto"), SAVE)
    if hold == "pause":
        sluice.command("pause_funnel", "leads")
    sluice.post({"id": 1})
    assert (sluice.packets("form"), sluice.table()) == ({"waiting": 1}, [])


def test_a_bug_in_a_step_that_follows_does_not_refuse_the_post(sluice, in_the_post, caplog):
    sluice.load(FORM, SAVE)
    with mock.patch.object(WriteTable, "store", side_effect=ZeroDivisionError):
        assert sluice.post({"id": 1}).json() == {"stored": 1, "duplicates": 0}
    assert "left to the workers" in caplog.text
    sluice.drain()
    assert (sluice.balance(), len(sluice.table())) == ({"received": 1, "delivered": 1}, 1)


def test_a_stored_error_is_not_in_the_senders_language(sluice, in_the_post):
    sluice.load(FORM, step(LABEL, {"fields": {"label": "{{ name }}"}}))
    sluice.post({"id": 1}, **{"Accept-Language": "ru"})
    assert sluice.queue()[0]["error"] == "The field “name” is missing."


def test_a_slow_template_gets_a_run_of_its_own_and_nothing_overtakes_it(sluice, in_the_post, monkeypatch):
    monkeypatch.setattr(at_once, "TEMPLATE_SECONDS", 1e-9)
    slow = "{% for each in (1..count) %}{{ each }}{% endfor %}"
    sluice.load(FORM, step(LABEL, {"fields": {"label": slow}}), SAVE)
    sluice.post({"id": 1, "count": 3})
    monkeypatch.setattr(at_once, "TEMPLATE_SECONDS", limits.SECONDS)
    sluice.post({"id": 2, "count": 1})
    assert sluice.packets("label") == {"waiting": 2}
    sluice.drain()
    assert [row["label"] for row in sluice.table()] == ["123", "1"]


def test_a_step_that_cannot_work_fails_a_run_of_its_own(sluice, in_the_post):
    sluice.load(FORM, {"name": "who", "kind": "assign", "config": {"table": "nobody", "save_as": "manager"}})
    sluice.post({"id": 1})
    sluice.drain()
    assert [(run["processor"], run["status"]) for run in sluice.runs()] == [("form", "succeeded"), ("who", "failed")]
    assert sluice.packets("who") == {"waiting": 1}


def test_a_file_is_computed_as_it_is_read_but_written_only_after_so_that_cancel_still_stops_it(sluice):
    sluice.load(UPLOAD, LABEL, SAVE)
    sluice.write_csv(3)
    sluice.command("run_funnel", "leads")
    runner.perform(claims.claim()[0])
    assert (sluice.packets("label"), sluice.packets("save")) == ({"done": 3}, {"waiting": 3})
    assert Run.objects.filter(processor__name="label", handled=3).count() == 1


def test_the_next_step_sees_data_as_it_is_stored(sluice, monkeypatch):
    def handle(self, item):
        return Outcome({"pair": (1, 2), "was": type(item.data.get("pair")).__name__})

    monkeypatch.setattr(Set, "handle", handle)
    sluice.load(FORM, LABEL, step(LABEL, name="again"), SAVE)
    sluice.post({"id": 1})
    assert worker.drain() == 1
    assert sluice.table() == [{"pair": [1, 2], "was": "list"}]


def test_a_transaction_writes_one_table_since_two_funnels_could_lock_them_in_opposite_orders(sluice, in_the_post):
    sluice.load(FORM, SAVE, step(SAVE, {"table": "copies"}, name="copy"))
    sluice.post({"id": 1})
    assert (len(sluice.table()), sluice.packets("copy")) == (1, {"waiting": 1})
    assert (worker.drain(), len(sluice.table("copies"))) == (1, 1)


def test_a_record_that_kills_its_worker_is_found_while_posts_keep_coming(sluice, clock, monkeypatch):
    def deadly(self, item):
        if item.key == "bad":
            raise Killed
        return Outcome()

    monkeypatch.setattr(Set, "handle", deadly)
    sluice.load(FORM, LABEL, SAVE)
    sluice.post({"id": "bad"})
    for number in range(10):
        with suppress(Killed):
            sluice.drain()
        sluice.post({"id": number})
        clock.advance(seconds=40)
    sluice.drain()
    assert ([entry["key"] for entry in sluice.queue()], len(sluice.table())) == (["bad"], 10)


def test_a_replayed_packet_arrives_when_it_is_replayed(sluice, clock):
    sluice.load(FORM, LABEL, {"name": "once", "kind": "dedupe", "config": {"by": "{{ id }}"}})
    sluice.post({"id": 1})
    sluice.drain()
    clock.advance(hours=1)
    sluice.command("replay", "leads", "--from", "label", "--reason", "To see")
    sluice.drain()
    assert Packet.objects.filter(processor__name="once").latest("id").created_at == timezone.now()
