import pytest

from config.admin.base.editor import page_of
from funnels.models import Record, Replay
from tests.driver import FORM, step
from tests.scheduling.replay.test_replay import RIGHT, TELL, WRITE, WRONG, lead, totals


@pytest.fixture
def funnel(sluice, crm):
    sluice.load(FORM, WRONG, WRITE, TELL, crm=crm)
    sluice.post([lead(1), lead("<b>", 0)])
    sluice.drain()
    return sluice.load(FORM, RIGHT, WRITE, TELL, crm=crm)


def previewed(web, funnel, **choice):
    """What the page's Replay button would post."""
    choice = {"step": funnel.processors.get(name="map").pk, **choice}
    shown = web.post(page_of(funnel, "replay"), choice).context
    return {**choice, "seen": shown["seen"], "last_id": shown["last_id"], "reason": "The discount", "start": ""}


def test_only_the_records_that_were_previewed_go_and_a_double_click_starts_one_replay(sluice, crm, web, funnel):
    confirmed = previewed(web, funnel)
    sluice.post(lead(3))
    sluice.drain()
    pages = {web.post(page_of(funnel, "replay"), confirmed).url for _click in range(2)}
    assert (pages, Replay.objects.get().chosen) == ({page_of(Replay.objects.get())}, 2)
    sluice.drain()
    assert totals(crm) == {"1": 90, "<b>": 100, "3": 90}
    assert "<b>2</b> of 2" in web.get(pages.pop()).text
    assert "Replayed by admin." in web.get(page_of(Record.objects.get(key="1"))).text


def test_nothing_starts_without_a_reason_or_after_a_change_that_was_not_previewed(sluice, crm, web, funnel):
    confirmed, page = previewed(web, funnel), page_of(funnel, "replay")
    assert "Say why" in web.post(page, {**confirmed, "reason": " "}).text
    resend = {"resend": funnel.processors.get(name="ping").pk}
    text = web.post(page, {**confirmed, **resend}).text
    assert all(words in text for words in ("changed since the preview", "would send again", "&lt;b&gt;"))
    sluice.load(FORM, WRONG, WRITE, TELL, crm=crm)
    assert "changed since the preview" in web.post(page, confirmed).text
    assert "no record with the key “9”" in web.post(page, {**confirmed, "keys": "9"}).text
    assert not Replay.objects.exists()


def test_a_replay_is_cancelled_and_goes_on_from_its_page(sluice, crm, web, funnel):
    page = web.post(page_of(funnel, "replay"), previewed(web, funnel)).url
    for verb, total, words in (("cancel", 100, "Go on with the replay"), ("go_on", 90, "Done")):
        web.post(page, {"verb": verb})
        sluice.drain()
        assert (totals(crm)["1"], words in web.get(page).text) == (total, True)
    assert web.get(f"/admin/funnels/packet/?replay_id={Replay.objects.get().pk}&state__exact=done").status_code == 200


def test_the_preview_says_which_edits_would_be_lost_and_that_it_knows_only_those_read_back(sluice, crm, web, funnel):
    def preview():
        return web.post(page_of(funnel, "replay"), {"step": funnel.processors.get(name="map").pk}).text

    [deal] = [each for each in crm.deals.values() if each["external_id"] == "1"]
    deal["total"] = "<i>"
    assert "with all their fields: 1. This preview has not asked the receiver." in preview()
    sluice.json("reconcile", "leads", "--read-back", status=1)
    entry = funnel.entries.get()
    assert "Earlier steps are not run again" in web.get(page_of(entry)).text
    sluice.command("queue", "accept", "leads", "--id", entry.pk)
    text = preview()
    assert "This edit would be lost. Read-back found: differs at the receiver: total: “&lt;i&gt;”" in text
    assert "has not asked the receiver" not in text


def test_a_number_that_becomes_text_is_shown_with_quotes(sluice, crm, web, funnel):
    sluice.load(FORM, step(WRONG, {"fields": {"total": "{{ price | append: '' }}"}}), WRITE, TELL, crm=crm)
    text = web.post(page_of(funnel, "replay"), {"step": funnel.processors.get(name="map").pk}).text
    assert all(words in text for words in ("<del>100</del>", "<ins>&quot;100&quot;</ins>"))
