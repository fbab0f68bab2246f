"""Feeds records to a site while striking its processes, then lets it recover."""

import json
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from django.utils import timezone

from tests.chaos import holiday
from tests.chaos.crm import MoodyContacts, MoodyCrm
from tests.chaos.host import Host
from tests.driver import DEAL, FORM, HOOK, PING, UPLOAD, funnel_document, step, write_csv
from tests.processes import wait_for
from tests.receivers import digests
from tests.receivers.model import Model
from tests.receivers.two_way import Sync

PARALLEL_CALLS = 4
# By funnel. Both write to the same deals, and only the second writes `manager`.
TOKENS = {"leads": HOOK, "sales": "another-test-token-0123456789"}
DEAL_FIELDS = {"leads": ["status"], "sales": ["status", "manager"]}
BLOWS = ("kill", "freeze", "kill", "freeze and thaw", "kill any", "kill", "freeze any")
# How long the partitions last, in turn, in leases. The cut-off host's runs outlive the short one.
PARTITION_LEASES = (1.5, 0.5, 3)
# They are sent after the strikes, to see that a host which was cut off works again.
LAST_KEYS = 5
KEYS_FOR_AN_ORDER = 20
ROUNDS_FOR_A_REPLAY = 20
# Of each side of the two-way sync. Few, so that an edit often follows Sluice's write of the one before.
CONTACTS = 20
MOST_READS_BEFORE_REST = 5


@dataclass
class Partition:
    host: Host
    healing: threading.Timer
    # How many calls the CRM had had from the host by then.
    calls_at_healing: int = 0


class Storm:
    def __init__(
        self,
        site,
        *,
        seed,
        records,
        strikes,
        postgres=None,
        harshness=None,
        parallel_calls=PARALLEL_CALLS,
        rate_limit=True,
    ):
        self.site, self.postgres, self.seed = site, postgres, seed
        self.parallel_calls, self.rate_limit = parallel_calls, rate_limit
        self.keys = [f"r{number}" for number in range(records)]
        self.dice, self.rounds = random.Random(seed), strikes
        self.blows, self.fed_keys = BLOWS, self.keys
        if len(site.hosts) > 1:
            self.blows, self.fed_keys = ("partition", *BLOWS, *BLOWS), self.keys[:-LAST_KEYS]
        if harshness is None:
            # A small run meets every fault too.
            harshness = max(1, min(2000 / records, 15))
        self.crm = MoodyCrm(seed, harshness, site.receiver_address, limits=rate_limit)
        self.strikes, self.partitions, self.left_behind = [], [], []
        self.round, self.model = 0, Model()
        self.orders, self.replayed = [], 0
        self.sync = Sync({slug: MoodyContacts(f"{seed} {slug}", site.receiver_address) for slug in ("east", "west")})
        self.holiday = holiday.Holiday(site.receiver_address)

    @contextmanager
    def receivers(self):
        with ExitStack() as stack:
            for receiver in (self.crm, self.holiday, *self.sync.sides.values()):
                stack.enter_context(receiver.server)
            yield

    def run(self, seconds, *, waits_for_parked=True):
        self.began = time.monotonic()
        self.deadline = self.began + seconds
        senders = (self.post, self.drop_files, self.post_orders, self.edit_contacts, self.post_on_a_holiday)
        with ThreadPoolExecutor(len(senders)) as feeders:
            try:
                self.site.open()
                self.load()
                feeding = [feeders.submit(each) for each in senders]
                try:
                    self.strike_all(feeding)
                finally:
                    self.round = self.rounds
                for future in feeding:
                    future.result()
                self.await_healing()
                if self.partitions:
                    self.leave_the_rest_to(self.partitions[-1].host)
                self.settle(waits_for_parked)
                self.bring_the_sync_to_rest(waits_for_parked)
                self.crm.finish_late_writes()
            finally:
                for partition in self.partitions:
                    partition.healing.cancel()
                self.left_behind = self.site.close()

    def load(self):
        def deal(slug, **options):
            body = {name: f"{{{{ {name} }}}}" for name in DEAL_FIELDS[slug]}
            return step(DEAL, {"body": body}, parallel_calls=self.parallel_calls, **options)

        sources = ["form", "upload"]
        event = {"body": {"external_id": "{{ id }}", "status": "{{ status }}"}}
        ping = step(PING, event, after=sources, parallel_calls=self.parallel_calls)
        self.load_funnel("leads", FORM, UPLOAD, deal("leads", after=sources), ping)
        self.load_funnel("sales", step(FORM, {"token": TOKENS["sales"]}), deal("sales"))
        self.load_funnel("orders", *digests.steps(parallel_runs=2))
        for slug, steps, connections in self.sync.funnels():
            self.load_funnel(slug, *steps, connections=connections, auto_reprocess=True)
        self.load_holiday()

    def load_holiday(self):
        steps, passport = self.holiday.funnel()
        self.load_funnel(holiday.SLUG, *steps, **passport)

    def load_funnel(self, slug, *steps, **passport):
        document = funnel_document(*steps, crm=self.crm, slug=slug, **passport)
        if self.rate_limit and "crm" in document["connections"]:
            # With no limit of its own, a connection would drop to one call a second after a 429.
            document["connections"]["crm"]["calls_per_second"] = 1000
        path = self.site.folder / f"{slug}.json"
        path.write_text(json.dumps(document))
        self.site.command("import_funnel", path)

    def shares(self, keys, count):
        """The rows in `count` shares, each given a little before the strikes reach it."""
        # Enough that the other steps have work while a struck one waits for its lease to end.
        lead = max(2, self.rounds // 20)
        for number in range(count):
            while self.round < self.rounds * number / count - lead:
                time.sleep(0.05)
            assert not self.site.is_closed
            yield [
                {"id": key, "status": "new"}
                for key in keys[len(keys) * number // count : len(keys) * (number + 1) // count]
            ]

    def post(self):
        dice = random.Random(f"{self.seed} posts")
        for rows in self.shares(self.fed_keys[::2], self.rounds):
            # A round has about as many posts in a large run as in a small one, as each post starts runs of its own.
            largest = max(20, len(rows) // 3)
            while rows:
                size = dice.randint(1, largest)
                body, rows = rows[:size], rows[size:]
                paid = [{**row, "status": "paid"} for row in body if dice.random() < 0.3]
                taken = [
                    {**row, "status": "taken", "manager": dice.choice("AB")} for row in body if dice.random() < 0.3
                ]
                changed_back = [{**row, "status": "new"} for row in paid if dice.random() < 0.3]
                # Close together, so that the two funnels' first calls for a key meet.
                posts = [("leads", body), ("leads", paid), ("leads", changed_back)]
                posts.insert(dice.randrange(4), ("sales", taken))
                for slug, revisions in posts:
                    for _time in range(2 if dice.random() < 0.05 else 1):
                        self.send(slug, revisions)

    def post_orders(self):
        """Some payments come before their orders. Now and then, the latest records of both funnels are replayed."""
        dice, since = random.Random(f"{self.seed} orders"), timezone.now()
        for number, rows in enumerate(self.shares(self.keys[::KEYS_FOR_AN_ORDER], self.rounds)):
            orders = [digests.order(row["id"], dice) for row in rows]
            posts = [(orders, digests.ORDERS), ([{"order": each["id"]} for each in orders], digests.PAYMENTS)]
            for body, token in dice.sample(posts, 2) if orders else []:
                self.site.post(body, token)
            self.orders += orders
            if number % ROUNDS_FOR_A_REPLAY == 2:
                for slug in ("leads", "orders"):
                    flags = ["--from", "form", "--since", since.isoformat(), "--reason", "To see that it does no harm"]
                    self.replayed += self.site.json("replay", slug, *flags)["records"]
            if number % ROUNDS_FOR_A_REPLAY == ROUNDS_FOR_A_REPLAY - 1:
                since = timezone.now()

    def edit_contacts(self):
        dice = random.Random(f"{self.seed} contacts")
        for _share in self.shares([], self.rounds):
            for slug in self.sync.sides:
                for contact in dice.sample(range(CONTACTS), CONTACTS // 4):
                    self.sync.edit(slug, contact)
                self.site.command("run_funnel", slug)

    def post_on_a_holiday(self):
        """Halfway through the strikes, the days off become working days."""
        for number, rows in enumerate(self.shares(self.keys[::KEYS_FOR_AN_ORDER], self.rounds)):
            if rows:
                self.site.post(rows, holiday.TOKEN)
                self.holiday.posted += [row["id"] for row in rows]
            if number == self.rounds // 2:
                wait_for(self.has_parked_for_the_holiday, 300)
                self.holiday.is_day_off = False
                self.load_holiday()

    def has_parked_for_the_holiday(self):
        return self.holiday.too_early or self.site.json("status", holiday.SLUG)["processors"]["ping"]["parked"]

    def send(self, slug, rows):
        if rows:
            self.site.post(rows, TOKENS[slug])
            self.model.receive(slug, rows, timezone.now())

    def drop_files(self):
        for number, rows in enumerate(self.shares(self.fed_keys[1::2], max(self.rounds // 5, 1))):
            # The file lists a quarter of its keys twice.
            rows += [{**row, "status": "paid"} for row in rows[::4]]
            self.model.receive("leads", rows, timezone.now())
            if number % 2:
                self.site.command("upload_file", "leads", write_csv(self.site.folder, rows, f"{number}.csv"))
            else:
                write_csv(self.site.folder, rows, "next.csv").rename(self.site.files / f"{number}.csv")
                self.site.command("run_funnel", "leads")

    def strike_all(self, feeding):
        for number in range(self.rounds):
            for future in feeding:
                if future.done():
                    # A sender's error ends the run now, and not after all the strikes.
                    future.result()
            self.round = number
            self.await_progress((number + 1) / (self.rounds + 1))
            blow = self.blows[number % len(self.blows)]
            if blow == "partition":
                self.partition()
            else:
                wait_for(partial(self.strike, blow))
            if self.postgres and number % 12 == 5:
                self.restart_postgres("immediate" if number % 24 == 5 else "fast")
            if number % 20 == 9:
                host = self.dice.choice(self.site.hosts)
                self.note("kill the supervisor", f" of host {host.name}")
                host.crew()
                host.work.stop(signal.SIGKILL)
                self.site.start_work(host)

    @property
    def progress(self):
        """From 0 to 1: the share of keys that have reached the CRM, averaged over the upsert and the send."""
        return sum(map(len, self.crm.heard_of.values())) / (2 * len(self.fed_keys))

    def await_progress(self, share):
        """Strikes keep pace with the records, so that they meet work on a machine of any speed."""
        seen, since = 0, time.monotonic()
        # What is parked may hold the progress back for minutes, so a long silence ends the wait too.
        while self.progress < share and (not seen or time.monotonic() - since < 15 + 3 * self.site.lease):
            assert time.monotonic() < self.deadline, "out of time"
            if self.crm.call_count > seen:
                seen, since = self.crm.call_count, time.monotonic()
            time.sleep(0.02)

    def partition(self):
        """Cuts the host that is calling the CRM most off from PostgreSQL. Other strikes go on meanwhile."""
        self.await_healing()
        before = self.crm.calls_from.copy()
        with suppress(AssertionError):
            wait_for(lambda: self.crm.calls_from != before, 2)
        host = max(self.site.hosts, key=lambda each: self.crm.calls_from[each.address] - before[each.address])
        seconds = self.site.lease * PARTITION_LEASES[len(self.partitions) % len(PARTITION_LEASES)]
        host.namespace.to_database.cut()
        self.note("partition", f" of host {host.name} for {seconds:g} s")
        self.partitions.append(Partition(host, threading.Timer(seconds, self.heal)))
        self.partitions[-1].healing.start()

    def heal(self):
        partition = self.partitions[-1]
        partition.calls_at_healing = self.crm.calls_from[partition.host.address]
        partition.host.namespace.to_database.heal()
        self.say(f"host {partition.host.name} reaches PostgreSQL again")

    def await_healing(self):
        if self.partitions:
            self.partitions[-1].healing.join()

    def leave_the_rest_to(self, host):
        """The other host stops, so that only this one can deliver the last keys."""
        self.say(f"the last keys are left to host {host.name}")
        for other in self.site.hosts:
            if other is not host:
                other.crew()
                other.work.stop()
        self.send("leads", [{"id": key, "status": "new"} for key in self.keys[-LAST_KEYS:]])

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

    def note(self, blow, detail=""):
        self.strikes.append((timezone.now(), blow))
        self.say(f"round {self.round + 1} of {self.rounds}: {blow}{detail}")

    def say(self, text):
        seconds = time.monotonic() - self.began
        print(f"{seconds:5.0f} s {min(self.progress, 1):4.0%} {self.crm.call_count:7} calls  {text}", flush=True)

    def settle(self, waits_for_parked):
        """The CRM recovers, and retries are sent now instead of by the ladder."""
        self.crm.harshness = 0
        for side in self.sync.sides.values():
            side.is_calm = True
        while True:
            assert time.monotonic() < self.deadline, "out of time"
            with suppress(AssertionError):
                wait_for(lambda: not self.site.busy(), 20)
            steps = {
                (slug, name): count
                for slug, funnel in self.site.json("status").items()
                for name, count in funnel["processors"].items()
            }
            due = sum(count["waiting"] + count["running"] for count in steps.values())
            parked = {place: count["parked"] for place, count in steps.items() if count["parked"]}
            self.say(f"settling: {due} packets due, {sum(parked.values())} parked")
            if due or self.is_reading():
                time.sleep(1)
            elif waits_for_parked and parked:
                for slug, name in parked:
                    self.site.command("packets", "send-now", slug, "--processor", name, "--state", "parked")
                time.sleep(2)
            else:
                return

    def bring_the_sync_to_rest(self, waits_for_parked):
        for _read in range(MOST_READS_BEFORE_REST):
            writes = self.sync.write_count
            for slug in self.sync.sides:
                self.site.command("run_funnel", slug)
            self.settle(waits_for_parked)
            if self.sync.write_count == writes:
                return
        raise AssertionError("the two-way sync does not come to rest")

    def is_reading(self):
        runs = (run for slug in ("leads", *self.sync.sides) for run in self.site.json("runs", slug))
        return any(run["status"] in ("queued", "running") for run in runs)
