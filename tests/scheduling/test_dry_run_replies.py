"""A dry run sends nothing, so it does not blame a step for needing the reply."""

import pytest

from scheduling import dry_run
from tests.driver import FORM, PING, step

NEEDS = {
    "set": {"fields": {"total": "{{ bill.total | to_number }}"}},
    "decision": {"conditions": [{"field": "bill.total", "op": "gt", "value": "5"}]},
    "validate": {"required": ["id", "Bill.total"]},
    "split": {"field": "bill.lines"},
}
BETWEEN = {"name": "between", "kind": "set", "config": {"fields": {"seen": "yes"}}}


def last_visit(sluice, crm, kind, config):
    last = {"name": "last", "kind": kind, "config": config}
    funnel = sluice.load(FORM, step(PING, {"save_as": "bill"}), BETWEEN, last, crm=crm)
    return dry_run.funnel(funnel, samples=[{"id": 1}]).visits[-1]


@pytest.mark.parametrize("kind", NEEDS)
def test_a_step_that_needs_the_reply_does_not_fail(sluice, crm, kind):
    visit = last_visit(sluice, crm, kind, NEEDS[kind])
    assert (visit.failure, visit.lacks_reply) == (None, True)
    assert "would come in the reply to “ping”" in visit.summary


def test_another_missing_field_still_fails(sluice, crm):
    visit = last_visit(sluice, crm, "validate", {"required": ["bill.total", "phone"]})
    assert "“phone” is missing" in visit.failure.message


def test_a_replays_preview_counts_it_as_unforeseen(sluice, crm):
    sluice.load(FORM, BETWEEN, crm=crm)
    sluice.post({"id": 1})
    sluice.drain()
    last = {"name": "last", "kind": "set", "config": NEEDS["set"]}
    sluice.load(FORM, BETWEEN, step(PING, {"save_as": "bill"}), last, crm=crm)
    counts = sluice.json("replay", "leads", "--from", "between", "--dry-run")["steps"]["last"]
    assert (counts["failing"], counts["unforeseen"]) == (0, 1)
