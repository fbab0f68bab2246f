from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import yaml
from django.apps import apps

from config.backup import restoring
from funnels.models import Processor
from processors.models import Memo, Row
from scheduling import dry_run
from scheduling.actions import rows as row_actions
from scheduling.engine import claims, handling, runner
from tests.crashes import crashing
from tests.driver import DEAL, FORM, SAVE, funnel_document, step
from tests.processes import post, serving, wait_for

WHO = {"name": "who", "kind": "assign", "config": {"among": ["ann", "bo", "cy"], "by": "{{ phone }}"}}
FROM_TABLE = step(WHO, {"among": [], "table": "staff"})


def lead(number, client=None, **fields):
    return {"id": number, "phone": f"+7900{number if client is None else client:07}", **fields}


def send(sluice, *bodies):
    sluice.post(list(bodies))
    sluice.drain()


def managers(sluice):
    return [row["manager"] for row in sorted(sluice.table(), key=lambda row: row["id"])]


def told(sluice, key):
    """What the trace of its latest revision says at the step."""
    latest = max(sluice.json("trace", "leads", key)["revisions"], key=lambda each: each["revision"])
    return next(each["explanation"] for each in latest["steps"] if each["processor"] == "who")


def during_the_batch(monkeypatch, action):
    """Once, when the step has handled a batch and has not yet settled it."""
    real = handling.handle

    def handle(job, batch):
        results = real(job, batch)
        if job.processor.name == "who":
            monkeypatch.setattr(handling, "handle", real)
            action()
        return results

    monkeypatch.setattr(handling, "handle", handle)


def test_turns_go_on_from_run_to_run(sluice):
    sluice.load(FORM, WHO, SAVE)
    send(sluice, lead(1), lead(2))
    send(sluice, lead(3), lead(4))
    send(sluice, lead(5))
    assert managers(sluice) == ["ann", "bo", "cy", "ann", "bo"]
    assert "bo is next in turn." in told(sluice, 5)


def test_a_returning_client_gets_the_same_one_and_uses_no_turn(sluice):
    sluice.load(FORM, WHO, SAVE)
    send(sluice, lead(1), lead(2), {"id": 3, "phone": "8 (900) 000-00-02"})
    send(sluice, {"id": 4, "phone": " +7 900 000 00 01"}, lead(5))
    assert managers(sluice) == ["ann", "bo", "bo", "ann", "cy"]
    assert "ann had an earlier record with the same value." in told(sluice, 4)


@pytest.mark.parametrize("by", ["{{ phone }}", ""])
def test_a_revision_keeps_its_answer_and_uses_no_turn(sluice, by):
    sluice.load(FORM, step(WHO, {"by": by}), SAVE)
    send(sluice, lead(1), lead(1, note="in the same batch"))
    send(sluice, lead(1, client=77))
    send(sluice, lead(2))
    assert managers(sluice) == ["ann", "bo"]
    assert "ann already had this record." in told(sluice, 1)


def test_a_corrected_record_takes_no_client_from_another(sluice):
    sluice.load(FORM, WHO, SAVE)
    send(sluice, lead(1), lead(2))
    send(sluice, lead(1, client=2), lead(3, client=2), lead(2, client=9), lead(4, client=9))
    assert managers(sluice) == ["ann", "bo", "bo", "bo"]


def test_an_empty_value_takes_a_turn_and_a_missing_one_is_queued(sluice):
    sluice.load(FORM, WHO, SAVE)
    send(sluice, {"id": 1, "phone": ""}, {"id": 2}, {"id": 3, "phone": " "})
    assert managers(sluice) == ["ann", "bo"]
    assert "{{ phone }} is empty" in told(sluice, 3)
    [entry] = sluice.queue()
    assert entry["error"] == "The field “phone” is missing."
    sluice.command("queue", "reprocess", "leads", "--id", entry["id"], "--set", "phone=89000000002")
    sluice.drain()
    assert managers(sluice) == ["ann", "cy", "bo"]


def test_someone_who_has_left_is_replaced_for_good(sluice):
    sluice.load(FORM, WHO, SAVE)
    send(sluice, lead(1), lead(2))
    sluice.load(FORM, step(WHO, {"among": ["Ann", "cy"]}), SAVE)
    send(sluice, lead(3, client=2), lead(4, client=1), lead(2, note="changed"), lead(5))
    assert managers(sluice) == ["ann", "cy", "cy", "Ann", "Ann"]
    assert "replaces bo, who is no longer on the list" in told(sluice, 3)
    sluice.load(FORM, WHO, SAVE)
    send(sluice, lead(6, client=2))
    assert managers(sluice)[-1] == "cy"


@pytest.mark.parametrize(
    ("among", "following"),
    [
        (["di", "ann", "bo", "cy"], ["cy", "di", "ann"]),
        (["bo", "cy"], ["cy", "bo", "cy"]),
        (["ann", "cy"], ["cy", "ann", "cy"]),
        (["ann"], ["ann", "ann", "ann"]),
    ],
)
def test_an_edit_of_the_list_skips_nobody(sluice, among, following):
    sluice.load(FORM, WHO, SAVE)
    send(sluice, lead(1), lead(2))
    sluice.load(FORM, step(WHO, {"among": among}), SAVE)
    send(sluice, lead(3), lead(4), lead(5))
    assert managers(sluice)[2:] == following


def test_two_steps_keep_turns_of_their_own(sluice):
    sluice.load(FORM, WHO, step(WHO, {"among": ["x", "y"], "save_as": "courier"}, name="how"), SAVE)
    send(sluice, *map(lead, range(4)))
    assert [row["manager"] + row["courier"] for row in sluice.table()] == ["annx", "boy", "cyx", "anny"]


def test_a_table_gives_its_rows_as_they_are_now(sluice):
    row_actions.write_row("staff", "ann", {"crm": 7})
    row_actions.write_row("staff", "bo", {"crm": 8})
    row_actions.write_row("staff", "cy", {})
    sluice.load(FORM, FROM_TABLE, SAVE)
    send(sluice, lead(1), lead(2), lead(3))
    row_actions.write_row("staff", "ann", {"crm": 70})
    Row.objects.filter(key="bo").delete()
    send(sluice, lead(4, client=1), lead(5, client=2))
    assert managers(sluice) == [{"crm": 7}, {"crm": 8}, "cy", {"crm": 70}, {"crm": 70}]


def test_records_wait_while_the_table_is_empty(sluice, clock):
    sluice.load(FORM, FROM_TABLE, SAVE)
    send(sluice, lead(1))
    assert (sluice.packets("who"), sluice.queue()) == ({"waiting": 1}, [])
    assert sluice.runs("who")[0]["error"] == "There is nobody to assign to: the table “staff” has no rows."
    row_actions.write_row("staff", "ann", {"crm": 7})
    clock.advance(minutes=10)
    sluice.drain()
    assert managers(sluice) == [{"crm": 7}]


def test_a_table_that_is_too_long_is_not_cut_short(sluice, monkeypatch):
    monkeypatch.setattr("processors.kinds.assign.MOST_ROWS", 2)
    for name in ("ann", "bo", "cy"):
        row_actions.write_row("staff", name, {})
    sluice.load(FORM, FROM_TABLE, SAVE)
    send(sluice, lead(1))
    assert sluice.packets("who") == {"waiting": 1}
    assert "more than 2 rows" in sluice.runs("who")[0]["error"]


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"among": []}, "among: There is nobody to assign to."),
        ({"among": [" "]}, "among: There is nobody to assign to."),
        ({"table": "staff"}, "table: Give either a list or a table"),
        ({"among": ["ann", "Ann"]}, "“Ann” is in the list twice"),
        ({"among": ["{{ team }}"]}, "is a template"),
        ({"by": "phone"}, "by: This is the same for every record."),
    ],
)
def test_wrong_settings_are_refused_by_name(sluice, config, problem):
    assert problem in sluice.load_text(yaml.safe_dump(funnel_document(FORM, step(WHO, config))), status=2)


def test_a_dry_run_and_a_try_show_the_next_turns_and_use_none(sluice, client, admin):
    funnel = sluice.load(FORM, WHO, SAVE)
    send(sluice, lead(1))
    tried = dry_run.funnel(funnel, samples=[lead(2), lead(3, client=1), lead(4)])
    assert [visit.sends["manager"] for visit in tried.visits if visit.sends] == ["bo", "ann", "cy"]
    client.force_login(admin)
    form = {"config-among": "x\r\ny", "config-save_as": "owner", "sample-name": "id", "sample-value": "9"}
    for query in (f"processor={Processor.objects.get(name='who').pk}", f"funnel={funnel.pk}&kind=assign"):
        assert "<td>x</td>" in client.post(f"/admin/funnels/processor/try/?{query}", form).text
    send(sluice, lead(4), lead(2), lead(1, note="changed"))
    assert managers(sluice) == ["ann", "cy", "bo"]


@pytest.mark.parametrize("point", ["before settling", "before following on"])
def test_a_worker_that_dies_wastes_no_turn(sluice, clock, each_step_by_itself, point):
    sluice.load(FORM, WHO, SAVE)
    sluice.post([lead(1), lead(2)])
    with crashing(point, survive=1):
        sluice.drain()
    assert sluice.packets("who") == {"running": 2}
    clock.advance(minutes=2)
    send(sluice, lead(3))
    assert managers(sluice) == ["ann", "bo", "cy"]


def test_a_cancelled_batch_uses_no_turn(sluice, monkeypatch, each_step_by_itself):
    sluice.load(FORM, WHO, SAVE)
    during_the_batch(monkeypatch, lambda: sluice.command("cancel_funnel", "leads"))
    send(sluice, lead(1))
    send(sluice, lead(2))
    assert [(row["id"], row["manager"]) for row in sluice.table()] == [(2, "ann")]


@pytest.mark.parametrize("source", ["list", "table"])
def test_a_run_does_not_undo_what_a_parallel_one_gave_to_a_newcomer(
    sluice, clock, monkeypatch, each_step_by_itself, source
):
    def staff(*names):
        for name in names:
            row_actions.write_row("staff", name, {})
        who = FROM_TABLE if source == "table" else step(WHO, {"among": names})
        sluice.load(FORM, step(who, parallel_runs=2), SAVE)

    def overtake():
        clock.advance(seconds=1)
        staff("ann", "di")
        sluice.post(lead(3, client=2))
        while run := claims.claim()[0]:
            runner.perform(run)

    staff("ann")
    send(sluice, lead(1))
    during_the_batch(monkeypatch, overtake)
    send(sluice, lead(2))
    assert [(row["id"], row["manager"]) for row in sluice.table()] == [(1, "ann"), (3, "di"), (2, "di")]


def test_simultaneous_leads_are_shared_evenly_by_real_workers(sluice, crm):
    sluice.load(FORM, step(WHO, parallel_runs=4, run_size=2), DEAL, crm=crm)
    with serving() as server, ThreadPoolExecutor(6) as senders:
        list(senders.map(lambda number: post(server, lead(number, client=number // 2)), range(36)))
        wait_for(lambda: sluice.balance().get("delivered") == 36)
    pairs = {(deal["phone"], deal["manager"]) for deal in crm.deals.values()}
    assert Counter(manager for _phone, manager in pairs) == {"ann": 6, "bo": 6, "cy": 6}


def test_forget_leaves_nothing_readable_of_a_client_or_a_manager(sluice):
    def tables_with(text):
        return [model.__name__ for model in apps.get_models() if text in str(list(model.objects.values()))]

    row_actions.write_row("staff", "annabel", {})
    row_actions.write_row("staff", "boris", {})
    row_actions.write_row("staff", "cyril", {})
    sluice.load(step(FORM, {"key": "{{ phone }}"}), FROM_TABLE, SAVE)
    send(sluice, lead(1), lead(2))
    assert "Memo" in tables_with("boris")
    for text in ("+79000000001", "boris"):
        sluice.command("forget", text, "--yes")
        assert tables_with(text[1:]) == []
    send(sluice, lead(3))
    assert managers(sluice) == ["cyril"]


def test_an_answer_is_kept_for_400_days_after_its_last_use(sluice, clock):
    sluice.load(FORM, WHO, SAVE)
    send(sluice, lead(1), lead(2))
    for number in (3, 4):
        clock.advance(days=250)
        sluice.command("prune")
        send(sluice, lead(number, client=1))
    send(sluice, lead(5, client=2))
    assert managers(sluice) == ["ann", "bo", "ann", "ann", "cy"]
    clock.advance(days=401)
    sluice.command("prune")
    assert not Memo.objects.exists()


def test_answers_and_the_turn_come_back_from_a_backup(sluice, tmp_path, monkeypatch):
    monkeypatch.setattr(restoring, "MARK_PATIENCE", timedelta())
    sluice.load(FORM, WHO, SAVE)
    send(sluice, lead(1), lead(2))
    sluice.command("backup", tmp_path / "backup.zip")
    Memo.objects.all().delete()
    sluice.command("restore", tmp_path / "backup.zip", "--force")
    sluice.command("resume_funnel", "leads")
    send(sluice, lead(3, client=2), lead(4))
    assert managers(sluice) == ["ann", "bo", "bo", "cy"]
