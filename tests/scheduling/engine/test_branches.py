"""Failure links, several parents, sibling order, and funnels that start funnels."""

from scheduling.actions import rows as row_actions
from scheduling.engine import claims, runner
from tests.driver import FORM, LABEL, PING, SAVE, UPLOAD, step
from tests.fakes.server import DROP
from tests.fakes.smtp import text_of

CLEAN = {"name": "clean", "kind": "validate", "config": {"fields": {"n": "number"}}}
REJECTS = step(SAVE, {"table": "rejects"}, name="rejects", after="clean.failure")
LARGE = {"name": "large", "kind": "decision", "config": {"conditions": [{"field": "n", "op": "gt", "value": 1}]}}


def watch(table, **config):
    return {"name": "change", "kind": "table_change", "config": {"table": table, **config}}


def test_a_failed_packet_takes_the_failure_link_with_its_error_and_can_be_replayed(sluice):
    funnel = sluice.load(FORM, CLEAN, SAVE, REJECTS)
    sluice.post({"id": 1, "n": "many"})
    sluice.drain()
    error = {"failure": "invalid", "message": "n: “many” is not a number.", "step": "clean"}
    assert sluice.table("rejects") == [{"id": 1, "n": "many", "error": error}]
    assert (sluice.queue(), sluice.balance()) == ([], {"received": 1, "diverted": 1})

    sluice.command("queue", "reprocess", "leads", "--id", funnel.entries.get().pk, "--set", "n=5")
    sluice.drain()
    assert (sluice.table(), sluice.balance()) == ([{"id": 1, "n": 5}], {"received": 1, "delivered": 1})


def test_an_unknown_outcome_is_never_diverted(sluice, crm):
    sluice.load(FORM, PING, step(REJECTS, after="ping.failure"), crm=crm)
    crm.after = lambda call: DROP
    sluice.post({"id": 1})
    sluice.drain()
    assert (sluice.table("rejects"), sluice.balance()) == ([], {"received": 1, "queued": 1})


def test_a_record_on_two_paths_is_handled_twice_and_sent_once(sluice, crm):
    sluice.load(FORM, LABEL, step(LABEL, name="other", after="form"), step(PING, after=["label", "other"]), crm=crm)
    sluice.post({"id": 1})
    sluice.drain()
    [run] = sluice.runs("ping")
    assert (run["handled"], run["already_sent"], len(crm.events)) == (2, 1, 1)
    assert sluice.balance() == {"received": 1, "delivered": 1}


def test_a_steps_output_is_visible_to_its_descendants_and_not_to_its_siblings(sluice):
    beside = step(SAVE, {"table": "beside"}, name="beside", after="form")
    sluice.load(FORM, LABEL, LARGE, step(SAVE, after="large.no"), beside)
    sluice.post([{"id": 1, "n": 1}, {"id": 2, "n": 2}, {"id": 3, "n": "?"}])
    sluice.drain()
    assert sluice.table() == [{"id": 1, "n": 1, "label": "lead 1"}]
    assert "label" not in sluice.table("beside")[0]
    assert "handled: 3, Yes: 1, No: 1, failed: 1" in sluice.command("runs", "leads")


def test_sequential_siblings_run_one_at_a_time_in_order(sluice):
    first, second = step(LABEL, name="first", run_size=1), step(LABEL, name="second", after="upload")
    sluice.load(UPLOAD, first, second, siblings="sequential")
    sluice.write_csv(2)
    sluice.command("run_funnel", "leads")
    while run := claims.claim()[0]:
        assert claims.claim()[0] is None
        runner.perform(run)
    assert [run["processor"] for run in sorted(sluice.runs(), key=lambda run: run["started_at"])] == [
        "upload",
        "first",
        "first",
        "second",
    ]


def test_parallel_siblings_are_live_together(sluice, each_step_by_itself):
    sluice.load(UPLOAD, LABEL, step(SAVE, after="upload"))
    sluice.write_csv(1)
    sluice.command("run_funnel", "leads")
    runner.perform(claims.claim()[0])
    assert [claims.claim()[0].processor.name for _ in range(2)] == ["label", "save"]


def test_every_change_of_a_row_by_a_person_or_a_funnel_is_an_event(sluice, crm):
    sluice.load(FORM, SAVE)
    sluice.load(watch("leads"), PING, crm=crm, slug="watcher", hourly_limit=1)
    sluice.load(watch("leads", changes="created"), step(SAVE, {"table": "new"}), slug="newcomers")
    sluice.post({"id": 1, "stage": "new"})
    sluice.drain()
    for stage in ("won", "won", "new"):
        row_actions.write_row("leads", "1", {"id": 1, "stage": stage})
        sluice.drain()
    assert [event["stage"] for event in crm.events] == ["new", "won", "new"]
    assert sluice.balance(slug="newcomers") == {"received": 1, "delivered": 1}


def test_funnels_that_feed_each_other_stop_after_twenty_hops_with_an_alert(sluice, mailbox):
    count = step(LABEL, {"fields": {"n": "{{ n | plus: 1 }}"}})
    sluice.load(watch("a"), count, step(SAVE, {"table": "b"}), slug="there")
    sluice.load(watch("b"), count, step(SAVE, {"table": "a"}), slug="back")
    row_actions.write_row("a", "ball", {"n": 0})
    sluice.drain()
    assert sluice.table("a") == [{"n": 20}]
    assert [entry["failure"] for entry in sluice.queue("there")] == ["logic"]
    assert "in a circle" in text_of(mailbox.alerts[0])
