"""A dry run shows each record's path, what would be sent and the cost, and changes nothing."""

from datetime import timedelta

from django.apps import apps
from django.utils import timezone

from processors.models import Connection, Table
from scheduling import dry_run
from tests.driver import DEAL, FORM, LABEL, PING, SAVE, UPLOAD, step
from tests.fakes.model import FakeModel
from tests.processors.kinds.test_file_export import EXPORT
from tests.processors.kinds.test_report import MAIL, REPORT

CLEAN = {"name": "clean", "kind": "validate", "config": {"fields": {"n": "number"}}}
ONCE = {"name": "once", "kind": "dedupe", "config": {"by": "{{ n }}"}}


def stored():
    return {model.__name__: list(model.objects.values()) for model in apps.get_models()}


def test_it_shows_the_paths_and_writes_nothing_anywhere(sluice, crm):
    rejects = step(SAVE, after="clean.failure")
    sluice.load(UPLOAD, CLEAN, ONCE, step(DEAL, mode="manual", tokens_per_record=7), PING, rejects, crm=crm)
    sluice.write_csv([{"id": 1, "n": "5"}, {"id": 2, "n": "x"}, {"id": 3, "n": "5"}, {"id": 4, "n": "6"}])
    before = stored()

    result = sluice.json("run_funnel", "leads", "--dry-run", "--limit", 3)

    assert [[each["processor"] for each in path["steps"]] for path in result["records"]] == [
        ["upload", "clean", "once", "deal", "ping"],
        ["upload", "clean", "save"],
        ["upload", "clean", "once"],
    ]
    deal = result["records"][0]["steps"][3]
    assert (deal["sends"], result["tokens"]) == ({"id": "1", "n": 5, "external_id": "1"}, 7)
    assert "wait here for approval" in deal["result"]
    assert (stored(), crm.calls) == (before, [])
    sluice.run(status=1)
    assert crm.keys == ["1", "4"]


def test_a_webhook_is_tried_on_its_latest_records_or_on_a_sample(sluice, crm):
    funnel = sluice.load(FORM, LABEL, PING, crm=crm)
    assert "no record to try" in sluice.command("run_funnel", "leads", "--dry-run")
    sluice.post({"id": 1})
    sluice.drain()
    text = sluice.command("run_funnel", "leads", "--dry-run")
    assert "form: A real run would stop it here, as a duplicate. This try goes on as if it were new.\n" in text
    assert "already been sent" in text

    [path] = dry_run.funnel(funnel, samples=[{"id": 2}]).paths
    assert (path.key, path.visits[-1].sends["json"], len(crm.events)) == ("2", {"id": 2, "label": "lead 2"}, 1)


def test_a_model_is_really_asked_and_the_real_run_does_not_pay_again(sluice):
    with FakeModel() as model:
        ask = {"name": "ask", "kind": "llm", "config": {"connection": "m", "model": "m", "instruction": "A maker?"}}
        sluice.load(UPLOAD, ask, connections={"m": {"kind": "openai", "url": model.url}})
        sluice.write_csv(3)
        assert "Goes to No, and ends there. Not a factory." in sluice.command("run_funnel", "leads", "--dry-run")
        sluice.run()
    assert (len(model.calls), sluice.json("tokens", "leads")["tokens"]) == (3, 75)


def last_words(funnel, *samples):
    return [path.visits[-1].summary for path in dry_run.funnel(funnel, samples=samples).paths]


def test_a_duplicate_counts_as_neither_filtered_nor_sent(sluice):
    funnel = sluice.load(FORM, SAVE)
    result = dry_run.funnel(funnel, samples=[{"id": 1}, {"id": 1}])
    assert [(visit.is_duplicate_arrival, visit.is_sent) for visit in result.visits] == [
        (False, False),
        (False, True),
        (True, False),
        (False, False),
    ]
    assert not any(visit.is_filtered for visit in result.visits)
    assert result.visits[-1].summary == "Would be sent, if it were new."


def test_a_once_key_is_used_up_within_the_try(sluice):
    funnel = sluice.load(FORM, step(MAIL, {"once_per": "week", "test_to": "me@example.com"}))
    first, second = last_words(funnel, *({"id": n, "to": "ann@example.com"} for n in (1, 2)))
    assert first == "The test address is set, so mail goes to me@example.com only. Would be sent."
    assert "would not send it again" in second


def test_a_row_names_its_report_and_says_when_that_has_gone(sluice, clock, mailbox):
    funnel, row = sluice.load(FORM, REPORT), {"to": "ann@example.com", "name": "Ann", "amount": 5}
    assert "a row of the report “ann@example.com @2027-W09”" in last_words(funnel, {"id": 1, **row})[0]
    sluice.post({"id": 1, **row})
    sluice.drain()
    assert "Would fail: It was not in the report “ann@example.com @2027-W09”" in last_words(funnel, {"id": 2, **row})[0]


def test_it_says_how_many_parts_it_leaves_out_and_claims_no_file(sluice):
    funnel = sluice.load(FORM, {"name": "lines", "kind": "split", "config": {"field": "items"}}, EXPORT)
    visits = dry_run.funnel(funnel, samples=[{"id": 1, "items": [{"name": "Ann", "amount": 5}] * 7}]).visits
    assert [visit.summary for visit in visits[1:]] == ["Parts: 7. This try follows the first 3."] + [
        "Would be sent."
    ] * 3


def test_it_says_when_the_budget_would_hold_a_record(sluice):
    funnel = sluice.load(FORM, step(LABEL, tokens_per_record=7), daily_budget=5)
    assert last_words(funnel, {"id": 1}) == ["Today's budget is spent, so it would wait until tomorrow. Passes on."]


def test_a_source_with_nothing_to_give_says_why(sluice):
    sluice.load({"name": "rows", "kind": "table_rows", "config": {"table": "clients"}}, SAVE)
    Table.objects.all().delete()
    assert "no table “clients”" in sluice.command("run_funnel", "leads", "--dry-run", status=1)


def test_a_turn_that_comes_while_it_is_being_booked_is_taken(sluice, clock, crm, monkeypatch):
    funnel = sluice.load(FORM, step(PING, {"method": "GET", "path": "/deals"}), crm=crm)
    Connection.objects.update(calls_per_second=1, next_call_at=timezone.now() + timedelta(seconds=1))
    monkeypatch.setattr(Connection, "save", lambda *args, **options: clock.advance(seconds=2))
    assert last_words(funnel, {"id": 1}) == ["Passes on."]


def test_a_typed_sample_gets_the_dates_of_a_weekly_source(sluice, clock):
    weekly = {"name": "rows", "kind": "table_rows", "config": {"table": "clients", "each": "week"}}
    funnel = sluice.load(weekly, step(LABEL, {"fields": {"week": "{{ meta.previous_period }}"}}))
    alone = dry_run.step(funnel.processors.get(name="label"), {"id": 1})
    in_funnel = dry_run.funnel(funnel, samples=[{"id": 1}]).visits[-1]
    assert alone.output == in_funnel.output == {"id": 1, "week": "2027-W08"}


def test_refused_credentials_hold_the_record_and_take_no_failure_branch(sluice, crm):
    funnel = sluice.load(
        FORM, step(PING, {"method": "GET", "path": "/deals"}), step(SAVE, after="ping.failure"), crm=crm
    )
    crm.fail(401)
    [path] = dry_run.funnel(funnel, samples=[{"id": 1}]).paths
    assert [visit.processor.name for visit in path.visits] == ["form", "ping"]
    assert path.visits[-1].summary.startswith("The run would fail, and the record would wait here")


def test_a_record_that_waits_is_followed_from_where_it_waits(sluice, crm):
    funnel = sluice.load(FORM, ONCE, step(PING, mode="manual"), crm=crm)
    sluice.post({"id": 1, "n": 1})
    sluice.drain()
    sluice.command("pause_funnel", "leads")
    sluice.post({"id": 2, "n": 2})

    paths = dry_run.funnel(funnel).paths

    assert [[visit.processor.name for visit in path.visits] for path in paths] == [["ping"], ["form", "once", "ping"]]
    assert [(path.key, path.visits[-1].is_sent) for path in paths] == [("1", True), ("2", True)]


def test_it_says_what_an_upsert_already_has(sluice, crm):
    funnel = sluice.load(FORM, DEAL, crm=crm)
    sluice.post({"id": 1})
    sluice.drain()
    assert "already been sent" in last_words(funnel, {"id": 1})[0]
    assert last_words(funnel, {"id": 1, "n": 2}) == ["Would be sent."]
