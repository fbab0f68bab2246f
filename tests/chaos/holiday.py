"""A funnel whose calendar closes its window and its schedule, until the days off are taken back."""

from collections import Counter
from datetime import timedelta

from django.utils import timezone

from tests.chaos.lean_server import LeanServer
from tests.driver import FORM, PING, step
from tests.fakes.server import Answer
from tests.receivers.model import wrong_sends

SLUG, TOKEN = "holiday", "a-holiday-token-0123456789"


class Holiday:
    def __init__(self, address):
        self.server = LeanServer(address, self.answer)
        self.is_day_off = True
        self.posted, self.received, self.too_early = [], [], []

    def answer(self, call):
        (self.too_early if self.is_day_off else self.received).append(call.json["id"])
        return Answer(200, {})

    def funnel(self):
        """Its steps and its passport."""
        days = [timezone.localdate() + timedelta(days=shift) for shift in (-1, 0, 1)]
        window = {"from": "00:00", "to": "00:00", "skip_holidays": True}
        send = step(PING, {"connection": SLUG, "body": {"id": "{{ meta.key }}"}}, window=window)
        passport = {"connections": {SLUG: {"kind": "http", "url": self.server.url}}}
        if self.is_day_off:
            passport["days_off"] = list(map(str, days))
            passport["schedule"] = {"at": "00:00", "every_minutes": 1, "skip_holidays": True}
        else:
            passport["days_on"] = list(map(str, days))
        return [step(FORM, {"token": TOKEN}), send], passport

    def faults(self, queue, runs):
        due, held = (Counter((key,) for key in keys) for keys in (self.posted, self.received))
        return [
            *(("sent on a day off", key, "") for key in self.too_early),
            *(("a slot on a day off", run["id"], "") for run in runs if run["trigger"] == "schedule"),
            *wrong_sends(due, held, Counter(entry["key"] for entry in queue)),
        ]
