"""Records that a release left waiting for each other go on together, and people still get in."""

from collections import Counter

import pytest
from django_otp.oath import totp

from tests.compatibility import gathered
from tests.compatibility.comparing import each_release_with, read
from tests.compatibility.receivers import crm_holding
from tests.compatibility.upgraded import Upgraded
from tests.config.admin.people.conftest import CODE_PAGE, is_in, log_in
from tests.config.api.conftest import Script
from tests.fakes.server import Answer
from tests.reliability.two_way.pair import ANN
from tests.scheduling.replay.leads import totals


@each_release_with("gathered.zip")
@pytest.mark.parametrize("way", ["upgrade", "restore"])
def test_it_goes_on_from_where_it_was(clock, sluice, release, way):
    """One story, because each opening runs every migration."""
    stored = read(release / "gathered.json")
    with crm_holding(stored["deals"], stored["events"]) as crm:
        site = Upgraded(sluice, clock, crm, release, "gathered")
        site.open(in_place=way == "upgrade")
        if way == "restore":
            for slug in sluice.json("status"):
                sluice.command("resume_funnel", slug)

        the_replay_ends(site, crm)
        those_that_wait_meet_their_others(site, sluice)
        the_kept_file_goes_whole(site, sluice, crm)
        assert set(Counter(event["what"] for event in crm.events).values()) == {1}
    an_echo_does_not_undo_a_newer_edit(sluice, clock, stored)
    people_get_in(stored)
    for slug in sluice.json("status"):
        assert sluice.json("reconcile", slug, "--date", "2027-03-01")["counts"]["in_flight"] == 0, slug


def the_replay_ends(site, crm):
    assert sorted(totals(crm).values()) == [90, 100, 100]
    assert site.sent_by("08:40", "08:50") == []
    assert totals(crm) == {"1": 90, "2": 90, "3": 90}


def those_that_wait_meet_their_others(site, sluice):
    (line,) = sluice.queue("join")
    sluice.command("queue", "reprocess", "join", "--id", line["id"], "--set", "price=7")
    site.post("group", {"id": 8, "city": "Riga", "amount": 8})
    site.post("payments", {"order": 1})
    site.post("await", {"id": 3})
    site.post("assign", [{"id": 3, "client": "y"}, {"id": 4, "client": "z"}])
    assert site.sent_by("09:00", "10:29") == ["3 to bo", "4 to cy", "Riga 12 EUR", "order 1 of 5+7", "ship 1", "ship 3"]
    assert site.sent_by("10:31") == ["remind 2"]


def the_kept_file_goes_whole(site, sluice, crm):
    crm.before = lambda call: Answer(200, {})
    sluice.command("packets", "approve", "scans", "--processor", "ping")
    site.sent_by("10:32")
    assert [gathered.SCAN in call.body for call in crm.calls if call.path == "/files"] == [True]


def an_echo_does_not_undo_a_newer_edit(sluice, clock, stored):
    with gathered.pair_holding(sluice, clock, stored["contacts"]) as pair:
        pair.a.edit(ANN, name="newer")
        pair.run("b")
        assert pair.both_hold("name") == [("newer",)]
        assert pair.a.writes == []


def people_get_in(stored):
    assert Script(stored["token"])("GET", "funnels/join/queue")["items"] == []
    for code in (f"{totp(bytes.fromhex(stored['app key'])):06}", stored["recovery code"]):
        browser = log_in()
        assert not is_in(browser)
        browser.post(CODE_PAGE, {"code": code})
        assert is_in(browser)
