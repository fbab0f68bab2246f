import os
import subprocess
import sys
from pathlib import Path

import pytest

from funnels.models import Funnel
from scheduling.actions import funnels as funnel_actions
from tests.driver import FORM, PING, SAVE, UPLOAD

CHECK = {"name": "check", "kind": "validate", "config": {"fields": {"amount": "number"}}}


@pytest.fixture
def leads(sluice, clock):
    """One lead delivered, and one in the queue."""
    sluice.load(UPLOAD, CHECK, SAVE, amount_field="amount", schedule={"at": "09:00"})
    sluice.write_csv([{"id": "a", "amount": "10.50"}, {"id": "b", "amount": "much"}])
    sluice.run(status=1)
    return sluice


def test_reports_have_their_documented_shapes(leads):
    status = leads.json("status", "leads")
    assert (status["paused"], status["next_slot"]) == (False, "2027-03-01T09:00:00+03:00")
    assert status["processors"]["check"] == {
        "waiting": 0,
        "parked": 0,
        "running": 0,
        "done": 1,
        "filtered": 0,
        "queued": 1,
    }
    assert leads.json("status") == {"leads": status}
    run = leads.runs("check")[0]
    assert set(run) >= {"id", "trigger", "handled", "tokens", "finished_at", "error"}
    assert (run["status"], run["failed"], run["started_at"]) == ("succeeded", 1, "2027-03-01T08:30:00+03:00")
    [entry] = leads.queue()
    assert list(entry) == ["id", "processor", "key", "failure", "error", "body", "data"]
    assert (entry["key"], entry["failure"], entry["body"]) == ("b", "invalid", {"id": "b", "amount": "much"})
    report = leads.json("reconcile", "leads")
    lines = {"received", "duplicates", "delivered", "filtered", "in_flight", "queued", "diverted", "dismissed", "lost"}
    assert set(report["counts"]) == set(report["amounts"]) == lines
    assert (report["date"], report["problems"]) == ("2027-03-01", [])
    assert report["amounts"]["delivered"].rstrip("0") == "10.5"
    assert leads.json("trace", "leads", "a")["revisions"][0]["outcome"] == "delivered"
    for line in ("status", "runs leads", "queue list leads", "trace leads b"):
        assert "check" in leads.command(*line.split())
    assert "2027-03-01" in leads.command("reconcile", "leads")


def test_an_entry_is_corrected_and_reprocessed(leads):
    leads.command("queue", "reprocess", "leads", "--id", leads.queue()[0]["id"], "--set", "amount=7")
    leads.drain()
    assert leads.table() == [{"id": "a", "amount": 10.5}, {"id": "b", "amount": 7}]


def test_an_entry_is_dismissed(leads):
    leads.command("queue", "dismiss", "leads", "--id", leads.queue()[0]["id"], "--reason", "spam")
    assert leads.balance() == {"received": 2, "delivered": 1, "dismissed": 1}


def test_an_unknown_entry_waits_for_a_person(sluice, crm):
    sluice.load(FORM, PING, crm=crm)
    crm.fail(500)
    sluice.post({"id": 1})
    sluice.drain()
    assert sluice.json("queue", "reprocess", "leads") == {"count": 0}
    sluice.command("queue", "confirm", "leads", "--id", sluice.queue()[0]["id"])
    sluice.drain()
    assert (sluice.balance(), len(crm.calls)) == ({"received": 1, "delivered": 1}, 1)


def test_a_paused_funnel_stores_posts_until_it_is_resumed(sluice):
    sluice.load(FORM, SAVE)
    sluice.command("pause_funnel", "leads")
    sluice.post({"id": 1})
    sluice.drain()
    assert (sluice.json("status", "leads")["paused"], sluice.table()) == (True, [])
    sluice.command("resume_funnel", "leads")
    sluice.drain()
    assert sluice.table() == [{"id": 1}]


@pytest.mark.parametrize("flags", [[], ["--until", "2999-01-01 09:00"]])
def test_pausing_leaves_an_archived_funnel_archived(sluice, flags):
    sluice.load(FORM, SAVE)
    funnel_actions.pause(Funnel.objects.get(), None, archive=True)
    assert "is archived, and stays so" in sluice.command("pause_funnel", "leads", *flags)
    funnel = Funnel.objects.get()
    assert (funnel.archived, funnel.paused_until) == (True, None)
    assert sluice.post({"id": 1}).status_code == 404


def test_wrong_input_exits_2_and_names_the_cause(leads):
    entry = leads.queue()[0]["id"]
    by_slug = ["status", "runs", "reconcile", "queue list", "export_table"]
    by_slug += [f"{verb}_funnel" for verb in ("run", "cancel", "pause", "resume", "export")]
    for line, cause in [
        *((f"{command} leeds", "Did you mean “leads”?") for command in by_slug),
        ("run_funnel leads --processor chek", "Did you mean “check”?"),
        ("trace leads z", "no record"),
        ("import_funnel absent.yaml", "absent.yaml"),
        ("reconcile leads --date soon", "YYYY-MM-DD"),
        ("reconcile leads --date 9999-12-31", "YYYY-MM-DD"),
        ("pause_funnel leads --until 2020-01-01", "future"),
        ("queue reprocess leads --set a=1", "--id"),
        (f"queue reprocess leads --id {entry} --set a", "FIELD=VALUE"),
        (f"queue reprocess leads --id {10**30}", "no open entry"),
        (f"packets approve leads --id {10**30}", "not waiting or parked"),
        (f"queue dismiss leads --id {entry}", "--reason"),
        (f"queue confirm leads --id {entry}", "unknown"),
    ]:
        assert cause in leads.command(*line.split(), status=2), line
    assert len(leads.queue()) == 1


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [("import_funnel нет.yaml", 2, "нет.yaml"), ("runs", 2, "slug"), ("status --json", 1, "migrate")],
)
def test_an_error_is_one_line_with_no_traceback(tmp_path, line, status, cause):
    changes = {"SLUICE_HOME": str(tmp_path), "DATABASE_URL": "", "DJANGO_SETTINGS_MODULE": "config.settings"}
    changes["PYTHONIOENCODING"] = "ascii"
    command = [sys.executable, Path(__file__).parents[2] / "manage.py", *line.split()]
    result = subprocess.run(command, env=os.environ | changes, capture_output=True, encoding="utf-8")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (status, "", 1)
    assert cause in result.stderr


def test_a_trace_shows_that_text_became_a_number(sluice):
    sluice.load(FORM, {"name": "clean", "kind": "validate", "config": {"fields": {"amount": "number"}}})
    sluice.post({"id": 1, "amount": "5000"})
    sluice.drain()
    assert 'amount: "5000" → 5000' in sluice.command("trace", "leads", 1)
