import pytest

from funnels.models import Funnel, Replay
from reliability.models import Action
from tests.driver import DEAL, FORM, HOOK, PING, SAVE, UPLOAD, funnel_document, step
from tests.fakes.server import DROP

NAMED = {"name": "named", "kind": "validate", "config": {"required": ["name"]}}


def test_a_funnel_is_made_changed_and_read_as_its_file(sluice, api, crm):
    made = api("PUT", "funnels/leads", funnel_document(FORM, PING, crm=crm), status=201)
    assert made["webhooks"]["form"].endswith(HOOK)
    document = api("GET", "funnels/leads")
    assert document == sluice.json("export_funnel", "leads")
    sluice.post({"id": 1})
    sluice.drain()

    document["processors"][1] = SAVE
    assert "idempotency keys" in api("PUT", "funnels/leads", document, status=409)
    assert not api("PUT", "funnels/leads?force=true", document)["created"]
    assert [version.author for version in Funnel.objects.get().versions.all()] == ["admin", "admin"]
    assert "slug" in api("PUT", "funnels/other", document, status=400)
    assert "Did you mean “table”" in api(
        "PUT", "funnels/leads", funnel_document(FORM, step(SAVE, kind="tabel")), status=400
    )
    assert [each["slug"] for each in api("GET", "funnels")["items"]] == ["leads"]


def test_it_answers_as_the_commands_do(sluice, api):
    sluice.load(FORM, NAMED, step(SAVE, mode="manual"))
    sluice.post([{"id": "a/b é", "name": "Ann"}, {"id": 2}])
    sluice.drain()
    same = {
        "status": ["status", "leads"],
        "reconciliation": ["reconcile", "leads"],
        "reconciliation?date=2027-01-01": ["reconcile", "leads", "--date", "2027-01-01"],
        "records/a/b%20%C3%A9": ["trace", "leads", "a/b é"],
    }
    for path, command in same.items():
        assert api("GET", f"funnels/leads/{path}") == sluice.json(*command)
    for path, command in {"runs": ["runs"], "queue": ["queue", "list"], "approvals": ["packets", "list"]}.items():
        listed = sluice.json(*command, "leads")
        assert (api("GET", f"funnels/leads/{path}"), bool(listed)) == ({"items": listed, "next": None}, True)


def test_pages_miss_nothing_while_entries_are_closed_and_end_early_when_large(sluice, api, monkeypatch):
    sluice.load(FORM, NAMED)
    sluice.post([{"id": number} for number in range(5)])
    sluice.drain()
    address, seen = "funnels/leads/queue?limit=2", []
    while address:
        page = api("GET", address)
        address, seen = page["next"], [*seen, [each["key"] for each in page["items"]]]
        api("POST", f"queue/{page['items'][0]['id']}/dismiss", {"reason": "Spam"})
    assert seen == [["0", "1"], ["2", "3"], ["4"]]
    monkeypatch.setattr("config.api.paging.MOST_CHARACTERS", 10)
    assert len(api("GET", "funnels/leads/queue")["items"]) == 1


def test_a_script_runs_pauses_cancels_approves_and_replays_under_its_users_name(sluice, api):
    sluice.load(UPLOAD, step(SAVE, mode="manual"))
    sluice.write_csv(3)
    assert api("POST", "funnels/leads/pause")["paused"]
    assert "is paused" in api("POST", "funnels/leads/run", status=409)
    api("POST", "funnels/leads/resume")
    assert [run["status"] for run in api("POST", "funnels/leads/run", {"auto_only": True})["items"]] == ["queued"]
    sluice.drain()
    first, second, _third = (each["id"] for each in api("GET", "funnels/leads/approvals")["items"])
    api("POST", "funnels/leads/approve", {"ids": [first]})
    assert str(first) in api("POST", "funnels/leads/reject", {"ids": [first, second], "reason": "No"}, status=409)
    api("POST", "funnels/leads/reject", {"ids": [second], "reason": "No"})
    assert api("POST", "funnels/leads/cancel") == {"count": 1}
    api("POST", "funnels/leads/run", {"processor": "save"})
    sluice.drain()
    assert [row["id"] for row in sluice.table()] == ["1", "3"]

    asked = {"from": "upload", "keys": ["2"]}
    assert (api("POST", "funnels/leads/replay", {**asked, "dry_run": True})["changed"], Replay.objects.count()) == (
        1,
        0,
    )
    assert api("POST", "funnels/leads/replay", {**asked, "reason": "After all"})["id"] == Replay.objects.get().pk
    verbs = ["pause", "resume", "approve", "dismiss", "cancel", "run", "replay"]
    assert list(Action.objects.values_list("verb", "user__username")) == [(verb, "admin") for verb in verbs]


def test_an_entry_is_acted_on_once(sluice, clock, api, crm):
    sluice.load(FORM, NAMED, step(DEAL, read_back=True), PING, crm=crm)
    crm.after = lambda call: DROP if call.path == "/events" else None
    sluice.post([{"id": 1}, {"id": 2, "name": "Bo"}])
    sluice.drain()
    crm.recover()
    crm.deals[1]["name"] = "Edited"
    clock.advance(minutes=11)
    sluice.drain()
    ids = {each["failure"]: each["id"] for each in sluice.queue()}
    assert "not one whose outcome is unknown" in api("POST", f"queue/{ids['invalid']}/confirm", status=409)
    actions = [
        ("invalid", "reprocess", '{"set": {"name": 0.12345678901234567890}}'),
        ("unknown", "confirm", None),
        ("logic", "accept", None),
    ]
    for failure, action, body in actions:
        assert api("POST", f"queue/{ids[failure]}/{action}", body)["count"] == 1
        assert "no longer open" in api("POST", f"queue/{ids[failure]}/{action}", body, status=409)
    sluice.drain()
    assert sorted(deal["name"] for deal in crm.deals.values()) == ["0.12345678901234567890", "Edited"]
    assert (len(crm.events), sluice.queue()) == (2, [])


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("GET", "funnels/le%00ads", None, 404, "no funnel"),
        ("GET", "funnels/leads/records/9", None, 404, "no record"),
        ("GET", "funnels/leads/reconciliation?date=0", None, 400, "YYYY-MM-DD"),
        (
            "POST",
            "funnels/leads/replay",
            {"from": "save", "dry_run": True, "until": "9999-12-31"},
            400,
            "a day or a time",
        ),
        ("GET", "nothing", None, 404, "openapi.json"),
        ("DELETE", "funnels/leads", None, 405, "GET"),
        ("GET", "funnels/leads/runs?limit=0", None, 400, "limit:"),
        ("POST", f"queue/{10**30}/confirm", None, 404, "no entry"),
        ("POST", "funnels/leads/run", "{", 400, "not JSON"),
        ("POST", "funnels/leads/run", {"processor": "sav"}, 400, "Did you mean “save”"),
        ("POST", "funnels/leads/replay", {"from": "save", "reason": "Why", "dryrun": True}, 400, "dryrun:"),
        ("POST", "funnels/leads/replay", {"from": "save"}, 400, "needs a `reason`"),
        ("POST", "funnels/leads/pause", {"until": "2001-01-01"}, 400, "in the future"),
    ],
)
def test_an_error_is_json_that_names_the_cause(sluice, api, method, path, body, status, cause):
    sluice.load(FORM, SAVE)
    assert cause in api(method, path, body, status)


def test_a_body_past_the_limit_is_refused(api, settings):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 10
    for method, path in (("PUT", "funnels/leads"), ("POST", "funnels/leads/run")):
        assert "over 10 MB" in api(method, path, {"processor": "x" * 20}, status=413)


def test_what_a_route_would_not_read_is_refused_and_nothing_is_done(sluice, api):
    sluice.load(FORM, step(SAVE, mode="manual"))
    sluice.post({"id": 1})
    sluice.drain()
    replay = {"from": "form", "reason": "Only looking"}
    assert "in the body" in api("POST", "funnels/leads/replay?dry_run=true", replay, status=400)
    assert "auto_only" in api("POST", "funnels/leads/run?auto_only=true", status=400)
    assert "date" in api("GET", "funnels/leads/reconciliation?day=2027-01-01", status=400)
    assert "failure" in api("GET", "funnels/leads/queue?limit=5&failure=unknown", status=400)
    assert "no body" in api("GET", "funnels/leads/reconciliation", {"date": "2027-01-01"}, status=400)
    sluice.drain()
    assert (len(api("GET", "funnels/leads/approvals?after=0&limit=5")["items"]), Replay.objects.count()) == (1, 0)

    api("POST", "funnels/leads/pause")
    assert "no body" in api("POST", "funnels/leads/resume", {"dry_run": True}, status=400)
    assert Funnel.objects.get().paused
    assert not api("POST", "funnels/leads/resume", {})["paused"]


def test_approvals_say_which_packets_are_outdated(sluice, api):
    sluice.load(FORM, step(SAVE, mode="manual"))
    for body in ({"id": 1, "name": "Ann"}, {"id": 2}, {"id": 1, "name": "Anna"}):
        sluice.post(body)
        sluice.drain()
    waiting = api("GET", "funnels/leads/approvals")["items"]
    assert [(each["key"], each["outdated"]) for each in waiting] == [("1", True), ("2", False), ("1", False)]
