"""A dry run shows each record's path, what would be sent and the cost, and changes nothing."""

from django.apps import apps

from scheduling import dry_run
from tests.driver import DEAL, FORM, LABEL, PING, SAVE, UPLOAD, step
from tests.fakes.model import FakeModel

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
    assert "duplicate" in (text := sluice.command("run_funnel", "leads", "--dry-run"))
    assert "already been sent" in text

    [path] = dry_run.funnel(funnel, samples=[{"id": 2}]).paths
    assert (path.key, path.visits[-1].sends["json"], len(crm.events)) == ("2", {"id": 2, "label": "lead 2"}, 1)


def test_a_model_is_really_asked_and_the_real_run_does_not_pay_again(sluice):
    with FakeModel() as model:
        ask = {"name": "ask", "kind": "llm", "config": {"connection": "m", "model": "m", "instruction": "A maker?"}}
        sluice.load(UPLOAD, ask, connections={"m": {"kind": "openai", "url": model.url}})
        sluice.write_csv(3)
        assert "Goes to No. Not a factory." in sluice.command("run_funnel", "leads", "--dry-run")
        sluice.run()
    assert (len(model.calls), sluice.json("tokens", "leads")["tokens"]) == (3, 75)
