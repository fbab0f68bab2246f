"""A database that a release left in the middle of its work migrates, goes on, and sends nothing twice."""

from collections import Counter

import pytest

from tests.compatibility import in_flight
from tests.compatibility.comparing import each_release_with, read
from tests.compatibility.receivers import crm_holding
from tests.compatibility.upgraded import Upgraded
from tests.driver import write_csv
from tests.fakes.server import Answer

pytestmark = each_release_with("in-flight.zip")


@pytest.fixture
def site(clock, sluice, release):
    stored = read(release / "in-flight.json")
    with crm_holding(stored["deals"], stored["events"]) as crm:
        yield Upgraded(sluice, clock, crm, release, "in-flight")


def sends(slug, *keys):
    return [f"{slug}/send/{key}" for key in keys]


@pytest.mark.parametrize("way", ["upgrade", "restore"])
def test_it_goes_on_and_sends_everything_once(site, sluice, way):
    """One story, because each opening runs every migration."""
    site.open(in_place=way == "upgrade")
    if way == "upgrade":
        assert {slug: in_flight.unfinished(sluice, slug) for slug in site.stored["packets"]} == site.stored["packets"]
    else:
        assert site.sent_by("08:30") == site.crm.calls == []
        for slug in site.stored["packets"]:
            sluice.command("resume_funnel", slug)
        # The restore cancelled the run that was to read it.
        sluice.command("run_funnel", "upload")

    what_needs_nobody_goes_at_its_time(site)
    the_rest_goes_when_a_person_says_so(site, sluice)
    old_records_send_nothing(site, sluice)
    revisions_use_the_stored_ids(site)

    assert set(Counter(event["what"] for event in site.crm.events).values()) == {1}
    assert site.crm.keys == ["both", "doubt", "site-only", "v", *(f"whole-{number}" for number in range(1, 6))]
    for slug in site.stored["packets"]:
        balance = sluice.balance("--date", "2027-03-01", slug=slug)
        assert balance["delivered"] == balance["received"] - balance.get("duplicates", 0), slug


def what_needs_nobody_goes_at_its_time(site):
    assert site.sent_by("08:32", "08:34", "08:36", "09:59") == [
        *sends("fresh", 1),
        *sends("paced", 2, 3),
        *sends("retry", 1),
        *sends("split", "1/2", "1/3"),
        *sends("upload", 1, 2),
        # A person ran that funnel whole, so these pass its Manual step.
        *sends("whole", *(f"whole-{number}" for number in range(1, 6))),
    ]
    assert site.sent_by("10:00", "10:29") == sends("window", 1, 2)
    assert site.sent_by("10:30") == sends("delay", 1, 2)


def the_rest_goes_when_a_person_says_so(site, sluice):
    site.post("cancelled", {"id": "new"})
    site.post("manual", {"id": "new"})
    assert site.sent_by("10:31", "2027-03-02 11:00", "2027-03-02 11:05") == sends("cancelled", "new")

    for slug, name in [("manual", "send"), ("cancelled", "send"), ("paced-cancelled", "upload")]:
        sluice.command("packets", "approve", slug, "--processor", name)
    for slug in ("queued", "rushed", "unknown"):
        sluice.command("queue", "reprocess", slug)
    assert site.sent_by("2027-03-02 11:10", "2027-03-02 11:12", "2027-03-02 11:14") == [
        *sends("cancelled", 1, 2),
        *sends("manual", 1, 2, "new"),
        *sends("paced-cancelled", 2, 3),
        *sends("queued", 1),
        *sends("rushed", 1),
    ]
    (entry,) = sluice.queue("unknown")
    assert entry["failure"] == "unknown"
    sluice.command("queue", "confirm", "unknown", "--id", entry["id"])
    assert site.sent_by("2027-03-02 11:15") == []


def old_records_send_nothing(site, sluice):
    site.crm.calls.clear()
    for slug, bodies in site.stored["posts"]:
        assert site.post(slug, bodies) == {"stored": 0, "duplicates": len(bodies)}, slug
    sluice.command("upload_file", "upload", write_csv(sluice.files.parent, 2))
    sluice.write_csv(3, "paced/again.csv")
    sluice.run(slug="paced")
    sluice.run(slug="whole")
    assert site.sent_by("2027-03-02 11:20") == site.crm.calls == []


def revisions_use_the_stored_ids(site):
    def name_after(slug, body):
        site.post(slug, body)
        site.sent_by("2027-03-02 11:30")
        return [deal["name"] for deal in site.crm.deals.values() if deal["external_id"] == body["id"]]

    # The search now finds nothing, so a lost id would make a second deal.
    site.crm.before = lambda call: Answer(200, {"items": []}) if "external_id" in call.query else None
    assert name_after("site", {"id": "site-only", "name": "changed"}) == ["changed"]
    assert name_after("site", {"id": "both", "name": "site again"}) == ["site again"]
    assert name_after("shop", {"id": "both", "name": "shop again"}) == ["shop again"]
    assert name_after("versioned", {"id": "v", "version": 4, "name": "fourth"}) == ["fifth"]
    assert name_after("versioned", {"id": "v", "version": 10, "name": "tenth"}) == ["tenth"]


def test_a_stored_send_now_that_failed_hurries_nothing_and_an_upload_releases_no_stored_cancel(site, sluice):
    site.open(in_place=True)
    sluice.command("queue", "reprocess", "rushed")
    sluice.command("upload_file", "paced-cancelled", write_csv(sluice.files.parent, [{"id": "new", "name": "New"}]))
    sent = site.sent_by("08:32", "08:34", "08:36")
    assert [each for each in sent if each.startswith(("rushed/", "paced-cancelled/"))] == sends(
        "paced-cancelled", "new"
    )
    assert "rushed/send/1" in site.sent_by("10:00")
