"""The fake CRMs on a bad day."""

import hashlib
import random
import threading
import time
from collections import Counter, defaultdict

from tests.chaos.lean_server import LeanServer
from tests.fakes.contacts import Contacts
from tests.fakes.crm import Crm
from tests.fakes.server import DROP, Answer

# Of every 10,000 calls.
FAULTS = {"503": 30, "500": 10, "drop": 20, "late": 20, "stall": 5, "429": 2}


class MoodyCrm(Crm):
    """A call's fate depends on the seed, its record and its try, and not on the order of calls."""

    def __init__(self, seed, harshness, address, *, limits):
        super().__init__()
        self.server = LeanServer(address, self.answer)
        self.url = self.server.url
        self.seed, self.harshness = seed, harshness
        self.shares = FAULTS if limits else {**FAULTS, "429": 0}
        self.faults, self.tries = Counter(), Counter()
        self.calls_from = Counter()
        # The keys that each path has heard of, whatever it answered.
        self.heard_of = {"deals": set(), "events": set()}
        # The events whose sender cannot know the outcome, and when each came. Each is a key and a status.
        self.left_in_doubt, self.event_times = set(), {}
        self._by_key, self._late = defaultdict(list), []

    @property
    def call_count(self):
        with self._lock:
            return self.calls_from.total()

    def finish_late_writes(self):
        for timer in self._late:
            timer.join()

    def answer(self, call):
        record = call.json or call.query
        key, kind = (record["external_id"], record.get("status")), call.path.split("/")[1]
        subject = f"{call.method} {kind} {key}"
        with self._lock:
            self.calls_from[call.sender] += 1
            self.heard_of[kind].add(record["external_id"])
            self.tries[subject] += 1
            # A hash, as seeding a generator for each call is slow.
            roll = int.from_bytes(hashlib.sha256(f"{self.seed} {subject} {self.tries[subject]}".encode()).digest())
            fault = self._fault(roll % 10_000)
            self.faults[fault] += 1
        if fault in ("503", "429"):
            return Answer(int(fault), {}, {"Retry-After": 1} if fault == "429" else {})
        if call.path == "/events":
            self.event_times[key] = call.at
            if fault in ("500", "drop", "late"):
                self.left_in_doubt.add(key)
        if fault == "late":
            timer = threading.Timer(2, super().answer, [call])
            timer.start()
            self._late.append(timer)
            return Answer(504)
        if fault == "500" and roll // 10_000 % 2:
            return Answer(500)
        answer = super().answer(call)
        if fault == "stall":
            time.sleep(2)
        return {"500": Answer(500), "drop": DROP}.get(fault, answer)

    def _fault(self, lot):
        for fault, share in self.shares.items():
            lot -= share * self.harshness
            if lot < 0:
                return fault
        return None

    def _act(self, call):
        # An index, as the plain fake reads every deal for each search.
        if (call.method, call.path) == ("GET", "/deals"):
            return Answer(200, {"items": self._by_key[call.query["external_id"]]})
        answer = super()._act(call)
        if (call.method, call.path) == ("POST", "/deals"):
            self._by_key[answer.body["external_id"]].append(answer.body)
        return answer


class MoodyContacts(Contacts):
    """One side of a two-way sync. It is slow to answer a write, and now and then drops the answer."""

    def __init__(self, seed, address):
        super().__init__()
        self.server = LeanServer(address, self.answer)
        self.url = self.server.url
        self.dice, self.is_calm = random.Random(seed), False
        self.after = self._spoil

    def _spoil(self, call):
        if call.method == "GET" or self.is_calm:
            return None
        time.sleep(0.02)
        return DROP if self.dice.random() < 0.03 else None
