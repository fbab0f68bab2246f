"""A funnel with keys typed into its addresses and headers, which 0.1.0 stored in the open."""

from tests.compatibility.receivers import CRM_URL
from tests.driver import DEAL, FORM, PING, step
from tests.fakes.crm import TOKEN

KEYS = IN_URL, IN_PATH, IN_HEADER, DROPPED = "url-k3y", "path%2Fk3y", "header-k3y", "dropped-k3y"
CONNECTIONS = {"crm": {"kind": "http", "url": f"{CRM_URL}?api_key={IN_URL}", "token": TOKEN}}
PATHS = {
    "find_path": f"/deals?external_id={{{{ meta.key }}}}&token={IN_PATH}",
    "create_path": f"/deals?token={IN_PATH}",
    "update_path": f"/deals/{{{{ meta.remote_id }}}}?token={IN_PATH}",
}
STEPS = [FORM, step(DEAL, PATHS), step(PING, {"headers": {"X-Api-Key": IN_HEADER}})]


def requests(crm):
    """Those since it was last asked."""
    seen = [[call.method, call.target, call.headers["X-Api-Key"], call.headers["Authorization"]] for call in crm.calls]
    crm.calls.clear()
    return seen


def leave(sluice, crm, _clock):
    """Version 1 has one more step. One record has been sent."""
    dropped = step(PING, {"headers": {"X-Api-Key": DROPPED}}, name="dropped")
    for steps in ([*STEPS, dropped], STEPS):
        sluice.load(*steps, connections=CONNECTIONS)
    sluice.post({"id": 1})
    sluice.drain()
    return {"deals": list(crm.deals.values()), "requests": requests(crm)}
