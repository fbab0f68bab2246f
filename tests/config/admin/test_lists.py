from tests.driver import FORM, SAVE, UPLOAD

SLOTS = "/admin/scheduling/slot/"


def test_a_list_with_no_match_does_not_say_that_it_is_empty(sluice, web):
    sluice.load(FORM, SAVE)
    assert "Nothing here. A record" in web.get("/admin/reliability/queueentry/").text
    for address in (
        "reliability/queueentry/?q=zzz",
        "reliability/queueentry/?failure__exact=invalid",
        "funnels/run/?pass_id=00000000-0000-0000-0000-000000000000",
        "funnels/funnel/?q=zzz",
    ):
        page = web.get(f"/admin/{address}").text
        assert ("Nothing matches" in page, " here. " in page) == (True, False)


def test_a_slot_is_not_called_skipped_before_its_time(sluice, clock, web):
    sluice.load(UPLOAD, SAVE, schedule={"at": "08:45"})
    clock.set("2027-03-01 08:45")
    sluice.drain()
    funnel = sluice.load(UPLOAD, SAVE, schedule={"at": "10:00"})

    def said():
        skipped = web.get(SLOTS, {"outcome__exact": "skipped"}).context["cl"].result_count
        texts = [web.get(SLOTS).text, sluice.command("slots", "leads")]
        return [skipped, sluice.json("slots", "leads")[-1]["ahead"], *("Will be skipped" in text for text in texts)]

    assert said() == [0, True, True, True]
    funnel.schedule.delete()
    assert "Will be skipped" not in web.get(SLOTS).text
    clock.set("2027-03-01 10:01")
    assert said() == [1, False, False, False]
