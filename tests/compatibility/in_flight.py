"""Leaves work in every unfinished state, for a release to store and for later ones to finish.

Each blind send tells the receiver `FUNNEL/STEP/KEY`, so that one list shows what arrived and how often.
"""

from tests.compatibility.receivers import CONNECTIONS
from tests.crashes import crashing
from tests.driver import DEAL, FORM, PING, UPLOAD, step, write_csv
from tests.fakes.server import DROP

WINDOW = {"from": "10:00", "to": "18:00"}


def token(slug):
    return f"{slug}-token-0123456789"


def _send(slug, name="send", **changes):
    return step(PING, {"body": {"what": f"{slug}/{name}/{{{{ meta.key }}}}"}}, name=name, **changes)


class _Story:
    def __init__(self, sluice, crm):
        self.sluice, self.crm, self.posts = sluice, crm, []

    def hook(self, slug, *steps, **config):
        self.sluice.load(step(FORM, {"token": token(slug), **config}), *steps, slug=slug, connections=CONNECTIONS)

    def file(self, slug, rows, *steps, **passport):
        self.sluice.load(step(UPLOAD, {"path": f"{slug}/*.csv"}), *steps, slug=slug, **passport)
        self.sluice.write_csv(rows, f"{slug}/leads.csv")

    def post(self, slug, *bodies, drain=True):
        assert self.sluice.post(bodies, token(slug)).json()["stored"] == len(bodies)
        self.posts.append([slug, bodies])
        if drain:
            self.sluice.drain()

    def upserts(self):
        self.hook("site", DEAL)
        self.hook("shop", DEAL)
        self.hook("versioned", DEAL, version="{{ version }}")
        self.post("site", {"id": "both", "name": "site"}, {"id": "site-only", "name": "site"})
        self.post("shop", {"id": "both", "name": "shop"})
        self.post("versioned", {"id": "v", "version": 5, "name": "fifth"})

    def resting(self):
        self.hook("delay", _send("delay", "first"), _send("delay", delay="2h"))
        self.hook("window", _send("window", window=WINDOW))
        self.hook("manual", _send("manual", mode="manual"))
        self.hook("cancelled", _send("cancelled", delay="1h"))
        for slug in ("delay", "window", "manual", "cancelled"):
            self.post(slug, {"id": 1}, {"id": 2})
        self.sluice.command("cancel_funnel", "cancelled")

    def paced(self):
        for slug in ("paced", "paced-cancelled"):
            self.file(slug, 3, _send(slug), hourly_limit=60)
            self.sluice.run(slug=slug)
        self.sluice.command("cancel_funnel", "paced-cancelled")

    def failures(self):
        for slug in ("queued", "retry", "unknown"):
            self.hook(slug, _send(slug))
        self.hook("rushed", _send("rushed", window=WINDOW))
        self.hook("doubt", DEAL)
        self.post("rushed", {"id": 1})
        self.crm.fail(400)
        self.sluice.command("packets", "send-now", "rushed", "--processor", "send")
        self.post("queued", {"id": 1})
        self.crm.fail(503)
        self.post("retry", {"id": 1})
        self.crm.recover()
        self.crm.after = lambda call: DROP if call.method == "POST" else None
        self.post("unknown", {"id": 1})
        self.post("doubt", {"id": "doubt", "name": "its reply was lost"})
        self.crm.recover()

    def split(self):
        self.hook(
            "split", {"name": "lines", "kind": "split", "config": {"field": "items"}}, _send("split", hourly_limit=60)
        )
        self.post("split", {"id": 1, "items": ["a", "b", "c"]})

    def cut_off(self):
        rows = [{"id": f"whole-{number}", "name": "whole"} for number in range(1, 6)]
        self.file("whole", rows, step(DEAL, run_size=2, parallel_calls=1), _send("whole", mode="manual"))
        with crashing("before the call", survive=7):
            self.sluice.run(slug="whole")

    def not_begun(self):
        self.sluice.load(step(UPLOAD, {"path": ""}), _send("upload"), slug="upload")
        self.sluice.command("upload_file", "upload", write_csv(self.sluice.files.parent, 2))
        self.hook("fresh", _send("fresh"))
        self.post("fresh", {"id": 1}, drain=False)


def leave(sluice, crm, _clock):
    """Returns what was posted, what the receiver holds, and where the packets are."""
    story = _Story(sluice, crm)
    for part in (
        story.upserts,
        story.resting,
        story.paced,
        story.failures,
        story.split,
        story.cut_off,
        story.not_begun,
    ):
        part()
    slugs = sluice.json("status")
    return {
        "posts": story.posts,
        "deals": list(crm.deals.values()),
        "events": crm.events,
        "packets": {slug: unfinished(sluice, slug) for slug in slugs},
    }


def unfinished(sluice, slug):
    places = sluice.json("status", slug)["processors"]
    states = ("waiting", "parked", "running", "queued")
    return {
        f"{name} {state}": counts[state] for name, counts in places.items() for state in states if counts.get(state)
    }
