"""Home, Reconciliation and the daily mail show the same sum, and none is green while read-back has problems."""

import pytest

from funnels.models import Record
from reliability.models import DailyReport
from tests.config.admin.reliability.test_operations import arrive, listing
from tests.driver import DEAL, FORM, SAVE, step
from tests.fakes.server import Answer
from tests.fakes.smtp import text_of

CLEAN = {"name": "clean", "kind": "validate", "config": {"required": ["n"]}}
LARGE = {"name": "large", "kind": "decision", "config": {"conditions": [{"field": "n", "op": "gt", "value": 0}]}}
HUGE = step(LARGE, {"conditions": [{"field": "n", "op": "gt", "value": 9}]}, name="huge", after="large.yes")


@pytest.fixture
def mixed_day(sluice):
    """Seven records and a duplicate: 3 delivered, 1 queued, 2 filtered and 1 in flight."""
    held = step(SAVE, name="held", mode="manual", after="huge.yes")
    funnel = sluice.load(FORM, CLEAN, LARGE, HUGE, held, step(SAVE, after="huge.no"))
    arrive(sluice, {"id": "x"}, {"id": "x"}, *({"id": f"r{i}", "n": n} for i, n in enumerate([0, 0, 1, 1, 1, 10])))
    return funnel


def sum_on_home(web):
    [row] = web.get("/admin/").context["rows"]
    return [row["arrived"], row["delivered"], row["queued"], *(figure["count"] for figure in row["rest"])]


def test_every_place_shows_the_rest(sluice, web, clock, mailbox, mixed_day):
    headlines = web.get(listing(DailyReport)).context["headlines"]
    assert sum_on_home(web) == [figure["count"] for figure in headlines] == [7, 3, 1, 2, 1]
    clock.advance(days=1)
    sluice.drain()
    [subject] = [" ".join(mail["Subject"].split()) for mail in mailbox.mails if "daily" in mail["Subject"]]
    assert subject.endswith("7 arrived, 3 delivered, 1 in the queue, 2 filtered, 1 in flight")
    assert (sum_on_home(web), "from earlier days: 1" in web.get("/admin/").text) == ([0, 0, 0], True)


def test_home_is_not_all_clear_with_a_record_gone(sluice, web):
    sluice.load(FORM, SAVE)
    arrive(sluice, {"id": 1}, {"id": 2})
    Record.objects.filter(key="1")._raw_delete("default")
    text = web.get("/admin/").text
    assert (sum_on_home(web), "All clear" in text, "does not balance" in text) == ([2, 1, 0, 1], False, True)


def greens(web, funnel):
    pages = ["/admin/", listing(DailyReport, "?day=2027-03-01")]
    pages.append(f"{pages[-1]}&funnel__id__exact={funnel.pk}")
    texts = [web.get(page).text.partition('<p class="status">')[0] for page in pages]
    return ["badge-good" in text or "callout good" in text for text in texts]


@pytest.mark.parametrize("trouble", ["changed", "deleted", "down"])
def test_nothing_is_green_until_read_backs_problems_are_settled(sluice, crm, web, clock, mailbox, trouble):
    funnel = sluice.load(step(FORM, {"key": "{{ ref }}"}), step(DEAL, read_back=True), crm=crm)
    arrive(sluice, {"ref": "a", "name": "Ann"})
    assert greens(web, funnel) == [True] * 3
    if trouble == "changed":
        next(iter(crm.deals.values()))["name"] = "Anna"
    elif trouble == "deleted":
        crm.deals.clear()
    else:
        crm.before = lambda call: Answer(503)
    clock.advance(days=1)
    sluice.drain()
    assert greens(web, funnel) == [False] * 3
    [daily] = mailbox.mails
    assert "Read-back problems" in " ".join(daily["Subject"].split())
    assert ["The day balances" in text_of(daily, form) for form in ("plain", "html")] == [False, False]

    crm.recover()
    sluice.command("queue", "reprocess", "leads")
    clock.advance(minutes=10)
    sluice.drain()
    assert greens(web, funnel) == [True] * 3


def test_a_failed_check_is_not_read_backs_problem(sluice, web):
    sluice.load(FORM, step(LARGE, kind="check"), SAVE)
    arrive(sluice, {"id": 1, "n": 0})
    assert (sluice.queue()[0]["failure"], "Read-back" in web.get(listing(DailyReport)).text) == ("logic", False)
