"""What commands and public routes answer: their statuses, and the names and types of their JSON fields."""

import io
import json
import re

from django.core.management import CommandError, call_command
from django.test import override_settings

from tests.compatibility.receivers import CONNECTIONS, crm_holding
from tests.config.api.conftest import Script
from tests.driver import DEAL, FORM, LABEL, PING, SAVE, UPLOAD, step
from tests.factories import UserFactory
from tests.fakes.server import DROP

HOURS = {"from": "08:00", "to": "17:00", "days": ["mon", "sat"]}
# With STEPS, every key of the funnel file, each away from its default so that the export shows it.
PASSPORT = {
    "format": 1, "description": "All keys", "deputy": "deputy", "time_zone": "Europe/Minsk", "working_hours": HOURS,
    "siblings": "sequential", "amount_field": "amount", "hourly_limit": 6000, "auto_reprocess": True,
    "daily_budget": 9000, "token_price": "2.5",
    "alerts": {"failed_runs": 4, "failure_percent": 30, "queue_size": 11, "queue_hours": 25, "paused_hours": 5,
               "silent_hours": 6},
    "schedule": {"enabled": True, "days": ["mon"], "at": "08:31", "every_minutes": 600, "time_zone": "Europe/Moscow",
                 "late_minutes": 30, "overlap": "wait", "again_today": True},
    "connections": {"crm": {**CONNECTIONS["crm"], "calls_per_second": 500}},
}  # fmt: skip
STEPS = [
    FORM,
    UPLOAD,
    {"name": "clean", "kind": "validate", "after": ["form", "upload"], "config": {"required": ["name"]}},
    {"name": "large", "kind": "decision", "config": {"conditions": [{"field": "id", "op": "gt", "value": 1}]}},
    step(
        DEAL, after=["large.yes"], read_back=True, run_size=50, parallel_runs=2, parallel_calls=2, tokens_per_record=3
    ),
    step(PING, after=["large.no"], was="pong", hourly_limit=600),
    step(SAVE, after=["deal"], delay="2h", window={**HOURS, "time_zone": "Europe/Berlin"}),
    step(LABEL, after=["deal", "deal.failure"], mode="manual", run_at="2027-03-01 08:00"),
]
# In this order. UNKNOWN and INVALID stand for the ids of queue entries, and HOME for the home folder.
COMMANDS = """
status --json
status leads --json
runs leads --json
slots leads --json
tokens leads --json
trace leads 2 --json
trace leads 9 --json
trace leads no-such-key
reconcile leads --json
reconcile leads --date 2027-03-01 --read-back --json
reconcile leads --date someday
run_funnel leads --dry-run --limit 2 --json
run_funnel leads --json
run_funnel leads --processor nobody
queue list leads --json
queue export leads HOME/queue.csv --json
queue confirm leads --id UNKNOWN --json
queue reprocess leads --id INVALID --set note=x --json
run_funnel leads --auto-only --inline
queue dismiss leads --outdated --reason old --json
queue dismiss leads
packets list leads --state parked --json
packets send-now leads --processor save --json
packets dismiss leads --processor label --reason no --json
packets approve leads --processor label --json
packets approve leads
resend leads 1 --reason lost
tick --drain
export_table leads
export_table nothing
preview_file leads.csv
preview_file missing.csv
upload_file leads HOME/files/leads.csv
cancel_funnel leads
pause_funnel leads --until 2027-03-09
pause_funnel leads --until 2020-01-01
run_funnel leads
resume_funnel leads
status nothing
import_funnel HOME/missing.yaml
export_funnel leads
list_kinds
doctor --json
prune --json
forget ab
forget nobody@example.com --yes
rotate_keys
backup HOME/backup.zip
restore HOME/backup.zip
replay leads --from clean --dry-run --json
replay leads --from clean --key 2 --resend ping --reason wrong --json
replay leads --from clean
queue accept leads --id INVALID
vars set region north
vars list --json
vars remove region
vars remove region
api_token create deputy --name script --days 30
api_token list --json
api_token revoke 0
sign_in unlock deputy
"""
# In this order, with their bodies. ENTRY and PACKET stand for the ids of a queue entry and of a packet to approve.
API_CALLS = """
GET funnels
GET funnels/scripted
GET funnels/nothing
PUT funnels/scripted {"slug": "scripted"}
GET funnels/scripted/status
GET funnels/scripted/runs
GET funnels/scripted/queue
GET funnels/scripted/approvals
GET funnels/scripted/reconciliation?date=2027-03-01
GET funnels/scripted/records/1
GET funnels/scripted/records/no-such-key
POST funnels/scripted/approve {"ids": [PACKET]}
POST funnels/scripted/reject {"ids": [PACKET], "reason": "no"}
POST queue/ENTRY/confirm
POST queue/ENTRY/accept
POST queue/ENTRY/reprocess {"set": {"name": "Bo"}}
POST queue/ENTRY/dismiss {"reason": "no"}
POST funnels/scripted/replay {"from": "clean", "keys": ["1"], "dry_run": true}
POST funnels/scripted/replay {"from": "clean", "since": "2027-03-01", "reason": "wrong"}
POST funnels/scripted/run {"auto_only": true}
POST funnels/scripted/cancel {"processor": "save"}
POST funnels/scripted/pause {"until": "2027-03-09 09:00"}
POST funnels/scripted/run
POST funnels/scripted/resume
"""
CALENDAR = {
    "holidays": "RU", "days_off": ["2027-03-05"], "days_on": ["2027-03-06"],
    "schedule": {"month_days": [1, "last"], "at": "09:00", "skip_holidays": True},
}  # fmt: skip


def _fields(value, path=""):
    """A line for each field, with its type. An empty field may come to hold anything."""
    if isinstance(value, dict):
        return {f"{path}: object"}.union(*(_fields(inner, f"{path}.{name}") for name, inner in value.items()))
    if isinstance(value, list):
        return {f"{path}: list"}.union(*(_fields(inner, f"{path}[]") for inner in value))
    return {path} if value is None else {path, f"{path}: {type(value).__name__}"}


def _command(arguments):
    out, status = io.StringIO(), 0
    try:
        call_command(*arguments, stdout=out, stderr=io.StringIO())
    except CommandError as failure:
        status = failure.returncode
    has_json = "--json" in arguments and out.getvalue()
    return {"status": status, "fields": sorted(_fields(json.loads(out.getvalue()))) if has_json else []}


def _reply(response):
    has_json = response.headers.get("Content-Type", "").startswith("application/json")
    return {"status": response.status_code, "fields": sorted(_fields(response.json())) if has_json else []}


def _routes(sluice):
    token = "a-sync-token-0123456789"
    clean = {"name": "clean", "kind": "validate", "config": {"required": ["name"]}}
    sluice.load(step(FORM, {"token": token}), clean, slug="sync", execution="sync")
    replies = {
        "root": sluice.client.get("/"),
        "health": sluice.client.get("/health"),
        "metrics with no token set": sluice.client.get("/metrics"),
        "hook": sluice.post({"id": 20, "name": "Bo"}),
        "hook with a wrong token": sluice.post({}, "no-such-token-0123456789"),
        "hook with an unreadable body": sluice.client.post(f"/hooks/{token}", "{", "application/json"),
        "sync hook": sluice.post({"id": 1, "name": "Bo"}, token),
        "sync hook with an invalid record": sluice.post({"id": 2}, token),
    }
    with override_settings(SLUICE_METRICS_TOKEN="t"):
        replies["metrics with a wrong token"] = sluice.client.get("/metrics")
        metrics = sluice.client.get("/metrics", headers={"Authorization": "Bearer t"}).content.decode()
    names = sorted(re.findall(r"^# TYPE (sluice.+)$", metrics, re.MULTILINE))
    return {name: _reply(response) for name, response in replies.items()} | {"metrics": names}


def _api(sluice):
    token = "an-api-token-0123456789"
    clean = {"name": "clean", "kind": "validate", "config": {"required": ["name"]}}
    sluice.load(step(FORM, {"token": token}), clean, step(SAVE, mode="manual"), slug="scripted", **CALENDAR)
    sluice.post([{"id": 1, "name": "Ann"}, {"id": 2}], token)
    sluice.drain()
    script = Script(sluice.command("api_token", "create", "admin").strip())
    document = script("GET", "funnels/scripted")
    ids = {
        "ENTRY": sluice.queue("scripted")[0]["id"],
        "PACKET": script("GET", "funnels/scripted/approvals")["items"][0]["id"],
    }
    replies = {"PUT of its own file": script.send("PUT", "funnels/scripted", document)}
    for line in API_CALLS.strip().splitlines():
        call = re.sub("ENTRY|PACKET", lambda found: str(ids[found[0]]), line)
        replies[line] = script.send(*call.split(maxsplit=2))
    replies["without a token"] = Script("").send("GET", "funnels")
    return {name: _reply(response) for name, response in replies.items()} | {
        "calendar": {name: document[name] for name in CALENDAR},
        "described": {path: sorted(methods) for path, methods in script("GET", "openapi.json")["paths"].items()},
    }


def collect(sluice, clock):
    UserFactory(username="deputy")
    with crm_holding() as crm:
        crm.after = lambda call: DROP if call.path == "/events" else None
        sluice.load(*STEPS, **PASSPORT)
        exported = sluice.json("export_funnel", "leads")
        exported["processors"] = {each["name"]: each for each in exported["processors"]}
        sluice.write_csv(3)
        sluice.post({"id": 9, "amount": 5})
        clock.advance(minutes=1)
        sluice.drain()
        crm.recover()
        places = {entry["failure"].upper(): entry["id"] for entry in sluice.queue()} | {"HOME": sluice.files.parent}
        commands = {}
        for line in COMMANDS.strip().splitlines():
            words = [re.sub("UNKNOWN|INVALID|HOME", lambda found: str(places[found[0]]), word) for word in line.split()]
            commands[line] = _command(words)
        return {"funnel file": exported, "commands": commands, "routes": _routes(sluice), "api": _api(sluice)}
