"""Feeds records to a site while striking its processes, then lets it recover."""

import json
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from django.utils import timezone

from tests.chaos.crm import MoodyCrm
from tests.driver import DEAL, FORM, PING, UPLOAD, funnel_document, step, write_csv
from tests.processes import wait_for

PARALLEL_CALLS = 4
# A search, a create and an event.
CALLS_PER_RECORD = 3
BLOWS = ("kill", "freeze", "kill", "freeze and thaw", "kill any", "kill", "freeze any")


class Storm:
    def __init__(self, site, *, seed, records, strikes, postgres=None):
        self.site, self.postgres, self.seed = site, postgres, seed
        self.keys = [f"r{number}" for number in range(records)]
        self.dice, self.rounds = random.Random(seed), strikes
        # A small run meets every fault too.
        self.crm = MoodyCrm(seed, harshness=max(1, min(2000 / records, 15)))
        self.strikes, self.left_behind = [], []
        self.round, self.reposted = 0, 0

    def run(self, seconds, *, waits_for_parked=True):
        self.deadline = time.monotonic() + seconds
        with ThreadPoolExecutor(2) as feeders:
            try:
                self.site.open()
                self.load()
                feeding = [feeders.submit(self.post), feeders.submit(self.drop_files)]
                try:
                    self.strike_all()
                finally:
                    self.round = self.rounds
                for future in feeding:
                    future.result()
                self.settle(waits_for_parked)
            finally:
                self.left_behind = self.site.close()

    def load(self):
        keyed, both = {"key": "{{ n }}"}, {"after": ["form", "upload"], "parallel_calls": PARALLEL_CALLS}
        steps = step(FORM, keyed), step(UPLOAD, keyed), step(DEAL, **both), step(PING, **both)
        document = funnel_document(*steps, crm=self.crm)
        # With no limit of its own, a connection would drop to one call a second after a 429.
        document["connections"]["crm"]["calls_per_second"] = 1000
        (path := self.site.folder / "funnel.json").write_text(json.dumps(document))
        self.site.command("import_funnel", path)

    def shares(self, keys, count):
        """The rows in `count` shares, each given a little before the strikes reach it."""
        for number in range(count):
            while self.round < self.rounds * number / count - 2:
                time.sleep(0.05)
            assert not self.site.is_closed
            yield [{"n": key} for key in keys[len(keys) * number // count : len(keys) * (number + 1) // count]]

    def post(self):
        dice = random.Random(f"{self.seed} posts")
        for rows in self.shares(self.keys[::2], self.rounds):
            while rows:
                size = dice.randint(1, 20)
                body, rows = rows[:size], rows[size:]
                self.site.post(body)
                if dice.random() < 0.05:
                    self.site.post(body)
                    self.reposted += len(body)

    def drop_files(self):
        for number, rows in enumerate(self.shares(self.keys[1::2], max(self.rounds // 5, 1))):
            if number % 2:
                self.site.command("upload_file", "leads", write_csv(self.site.folder, rows, f"{number}.csv"))
            else:
                write_csv(self.site.folder, rows, "next.csv").rename(self.site.files / f"{number}.csv")
                self.site.command("run_funnel", "leads")

    def strike_all(self):
        for number in range(self.rounds):
            self.round = number
            self.await_calls(0.9 * CALLS_PER_RECORD * len(self.keys) * (number + 1) / (self.rounds + 1))
            wait_for(partial(self.strike, BLOWS[number % len(BLOWS)]))
            if self.postgres and number % 12 == 5:
                self.restart_postgres("immediate" if number % 24 == 5 else "fast")
            if number % 20 == 9:
                self.note("kill the supervisor")
                self.site.work.stop(signal.SIGKILL)
                self.site.work = self.site.start("work")

    def await_calls(self, count):
        """Strikes keep pace with the work, so that they meet it on a machine of any speed."""
        seen, since = 0, time.monotonic()
        while len(self.crm.calls) < count and (not seen or time.monotonic() - since < 15):
            assert time.monotonic() < self.deadline, "out of time"
            if len(self.crm.calls) > seen:
                seen, since = len(self.crm.calls), time.monotonic()
            time.sleep(0.02)

    def strike(self, blow):
        """At a busy worker if there is one. `any` may also hit an idle one, the monitor, the pusher or the sentinel."""
        if not (targets := (not blow.endswith("any") and self.site.busy()) or self.site.crew()):
            return False
        pid = self.dice.choice(targets)
        if not self.site.signal(pid, signal.SIGKILL if blow.startswith("kill") else signal.SIGSTOP):
            return False
        if blow == "freeze and thaw":
            threading.Timer(self.dice.uniform(0.5, 3), self.site.signal, (pid, signal.SIGCONT)).start()
        self.note(blow)
        return True

    def restart_postgres(self, mode):
        self.note(f"restart PostgreSQL ({mode})")
        self.postgres.stop(mode)
        time.sleep(2)
        self.postgres.start()

    def note(self, blow):
        self.strikes.append((timezone.now(), blow))
        print(f"{time.strftime('%X')} {len(self.crm.calls):6} calls: {blow}", flush=True)

    def settle(self, waits_for_parked):
        """The CRM recovers, and retries are sent now instead of by the ladder."""
        self.crm.harshness = 0
        while True:
            assert time.monotonic() < self.deadline, "out of time"
            with suppress(AssertionError):
                wait_for(lambda: not self.site.busy(), 20)
            counts = self.site.json("status", "leads")["processors"].values()
            if any(count["waiting"] or count["running"] for count in counts) or self.is_reading():
                time.sleep(1)
            elif waits_for_parked and any(count["parked"] for count in counts):
                for name in ("deal", "ping"):
                    self.site.command("packets", "send-now", "leads", "--processor", name, "--state", "parked")
                time.sleep(5)
            else:
                return

    def is_reading(self):
        return any(run["status"] in ("queued", "running") for run in self.site.json("runs", "leads"))
