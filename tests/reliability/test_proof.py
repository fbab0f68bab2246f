"""Whatever happens, and in whatever order, nothing is lost and nothing reaches a receiver twice.

Nor does anything pass a Manual step, leave a Cancel or go outside its window, unless a person said so.
Beside all that, a two-way sync never writes an echo back.
"""

import os
from collections import Counter
from contextlib import ExitStack, closing, nullcontext, suppress
from datetime import timedelta
from itertools import count

import pytest
from django.db import connection
from django.utils import timezone
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from funnels import packets
from funnels.identity import ECHO_OF
from funnels.models import UNFINISHED, Funnel, Packet, Record, Run, State
from processors.files import uploads
from processors.models import Connection
from reliability.accounting import reconciliation
from reliability.models import IdempotencyKey, QueueEntry
from scheduling.actions import funnels as funnel_actions
from scheduling.actions import packets as packet_actions
from scheduling.engine import worker
from scheduling.periodic.every_second import pulse
from tests.crashes import POINTS, crashing
from tests.driver import DEAL, FORM, LABEL, PING, UPLOAD, step
from tests.fakes.contacts import FakeContacts
from tests.fakes.server import DROP, Answer
from tests.receivers.two_way import Sync
from tests.reliability.permissions import Permissions, only_transitions_write_state

pytestmark = pytest.mark.usefixtures("waits")
# For a longer search: SLUICE_TEST_EXAMPLES=300 make test ARGS="-k test_proof"
EXAMPLES = int(os.environ.get("SLUICE_TEST_EXAMPLES", 12))
STAMPED = {"body": {"key": "{{ meta.key }}", "revision": "{{ meta.revision }}", "n": "{{ n }}"}}
# The CRM always refuses this content.
BAD = "bad"
# Few keys and few contents, so that duplicates and new revisions come by themselves.
leads = st.lists(
    st.fixed_dictionaries({"id": st.sampled_from("abcd"), "n": st.sampled_from(["1", "2", "3", BAD])}),
    min_size=1,
    max_size=3,
)
REFUSALS = [Answer(401), Answer(429), Answer(429, headers={"Retry-After": 90}), Answer(502), Answer(503)]
LOST_REPLIES = [DROP, Answer(500), Answer(504)]
faults = st.one_of(
    st.just(("before", None)),
    st.tuples(st.just("before"), st.sampled_from(REFUSALS + LOST_REPLIES)),
    st.tuples(st.just("after"), st.sampled_from(LOST_REPLIES)),
)
crashes = st.none() | st.tuples(st.sampled_from(list(POINTS)), st.integers(0, 2))
WINDOW = {"from": "10:00", "to": "18:00", "skip_holidays": True}
edits = st.fixed_dictionaries(
    {
        "calls": st.sampled_from([1, 3]),
        "run_size": st.sampled_from([2, 100]),
        "manual": st.sets(st.sampled_from(["upload", "deal", "ping"]), max_size=2),
        "window": st.booleans(),
        # As days from the edit.
        "days_off": st.sampled_from([[-1], [0], [1, 2]]),
        "hourly_limit": st.sampled_from([None, 120]),
        "ping_after": st.sampled_from([["deal"], ["label"], ["label", "deal"]]),
        "part_size": st.sampled_from([1, 2]),
        "auto_reprocess": st.booleans(),
    }
)


def message_of(record):
    """Content that came back within minutes is one message with its first arrival."""
    return record.key, (record.marks or {}).get(ECHO_OF, record.revision)


class Machine(RuleBasedStateMachine):
    def __init__(self, sluice, clock, crm, numbers, met):
        super().__init__()
        self.sluice, self.clock, self.crm, self.numbers, self.met = sluice, clock, crm, numbers, met
        self.slug = f"leads-{next(numbers)}"
        self.token, self.posted = f"{self.slug}-token-0123456789", 0
        # A failed example leaves its funnel behind.
        for funnel in Funnel.objects.filter(paused_at=None):
            funnel_actions.pause(funnel, None)
        Connection.objects.update(paused_until=None, slowed_rate=None, next_call_at=None, pauses_in_row=0)
        self.permissions, self.settings = Permissions(self.slug), {"manual": set(), "window": False}
        self.hurried_at, self.out_of_hours, self.during_call = None, [], []
        IdempotencyKey.objects.all().delete()
        crm.deals.clear()
        crm.events.clear()
        self.days_off, self.servers, self.sync = [], ExitStack(), None

    @initialize(edit=edits, fault=faults, arrivals=leads, hurried=st.booleans())
    def start(self, edit, fault, arrivals, hurried):
        self.edit(edit)
        self.receiver_changes(fault, every=1)
        self.webhook(arrivals, None)
        if hurried:
            self.approve(self.funnel.processors.all())
            self.work()
            self.person_sends_now(None)

    @rule(edit=edits)
    def edit(self, edit):
        for name in edit["manual"] - self.settings["manual"]:
            self.permissions.becomes_manual(name, [] if name == "upload" else ["form", "upload", "label"])
        for name in self.settings["manual"] - edit["manual"]:
            self.permissions.becomes_auto(name)
        self.settings = edit
        self.days_off = [timezone.localdate() + timedelta(days=days) for days in edit["days_off"]]
        modes = {name: "manual" if name in edit["manual"] else "auto" for name in ("upload", "deal", "ping")}
        limits = {"parallel_calls": edit["calls"], "run_size": edit["run_size"]}
        ping = {"after": edit["ping_after"], "mode": modes["ping"], **({"window": WINDOW} if edit["window"] else {})}
        self.funnel = self.sluice.load(
            step(FORM, {"token": self.token}),
            step(UPLOAD, {"path": f"{self.slug}/*.csv"}, mode=modes["upload"]),
            step(LABEL, after=["form", "upload"]),
            step(DEAL, STAMPED, mode=modes["deal"], **limits),
            step(PING, {**STAMPED, "part_size": edit["part_size"]}, **ping, **limits),
            crm=self.crm,
            slug=self.slug,
            auto_reprocess=edit["auto_reprocess"],
            hourly_limit=edit["hourly_limit"],
            days_off=list(map(str, self.days_off)),
        )

    def post(self, arrivals):
        assert self.sluice.post(arrivals, self.token).status_code < 300
        self.posted += len(arrivals)

    @rule(arrivals=leads, crash=crashes)
    def webhook(self, arrivals, crash):
        self.post(arrivals)
        self.work(crash)

    @rule(arrivals=leads, crash=crashes)
    def file(self, arrivals, crash):
        self.sluice.write_csv(arrivals, f"{self.slug}/{next(self.numbers):05}.csv")
        self.posted += len(arrivals)
        self.read_files()
        self.work(crash)

    def read_files(self):
        if not self.funnel.paused:
            self.permissions.slot()
            funnel_actions.run(self.funnel, None, whole=False)

    @rule(arrivals=leads, read_at_once=st.booleans())
    def upload(self, arrivals, read_at_once):
        self.sluice.command("upload_file", self.slug, self.sluice.write_csv(arrivals, f"up-{next(self.numbers)}.csv"))
        self.posted += len(arrivals)
        if read_at_once:
            self.work()

    @rule(crash=crashes, cancelled_midway=st.booleans())
    def whole_funnel_run(self, crash, cancelled_midway):
        if not self.funnel.paused:
            self.permissions.run_whole()
            funnel_actions.run(self.funnel, None)
            self.during_call = [self.cancel] if cancelled_midway else []
            self.work(crash)
            self.during_call = []

    def cancel(self):
        source = self.funnel.processors.get(name="upload")
        self.permissions.cancel(upload.name for upload in uploads.waiting(source.pk))
        funnel_actions.cancel(self.funnel, None)
        self.met["cancels"] += 1

    def watch(self, call):
        """Called by the receiver, while the call is in flight."""
        now = timezone.localtime()
        hurried = self.hurried_at and now - self.hurried_at < timedelta(hours=1)
        is_open = 10 <= now.hour < 18 and now.date() not in self.days_off
        if call.path == "/events" and self.settings["window"] and not (is_open or hurried):
            self.out_of_hours.append(now)
        with suppress(IndexError), closing(connection):
            self.during_call.pop()()

    @rule(fault=faults, every=st.sampled_from([1, 2, 3]))
    def receiver_changes(self, fault, every):
        (when, answer), calls = fault, count()

        def trouble(moment):
            return answer if moment == when and next(calls) % every == 0 else None

        def before(call):
            self.watch(call)
            return trouble("before") or (Answer(422) if f'"{BAD}"'.encode() in call.body else None)

        self.crm.before = before
        self.crm.after = lambda call: trouble("after") if call.body else None

    @rule(seconds=st.sampled_from([30, 41, 120, 600, 7200, 90_000]), crash=crashes)
    def time_passes(self, seconds, crash):
        self.clock.advance(seconds=seconds)
        self.work(crash)
        if self.funnel.processors.filter(name="ping", packets__reason="window").exists():
            now = timezone.localtime()
            self.met["held by a day off"] += 10 <= now.hour < 18 and now.date() in self.days_off

    @rule(sides=st.lists(st.integers(0, 1), min_size=1, max_size=3), loses_replies=st.booleans(), crash=crashes)
    def people_edit_synced_contacts(self, sides, loses_replies, crash):
        """Each edit but the first follows Sluice's write of the one before, and comes before its echo is read."""
        self.sync = self.sync or self.start_sync()
        for crm in self.sync.sides.values():
            crm.after = lambda call: DROP if loses_replies and call.body else None
        for side in sides:
            self.sync.edit(list(self.sync.sides)[side], "ann")
            self.read_contacts(crash)

    def start_sync(self):
        sync = Sync({f"{self.slug}-{side}": self.servers.enter_context(FakeContacts()) for side in ("east", "west")})
        for slug, steps, connections in sync.funnels():
            self.sluice.load(*steps, slug=slug, connections=connections)
        return sync

    def read_contacts(self, crash=None):
        for slug in self.sync.sides:
            funnel_actions.run(Funnel.objects.get(slug=slug), None)
        self.work(crash)

    def sync_comes_to_rest(self):
        for crm in self.sync.sides.values():
            crm.after = lambda call: None
        packet_actions.reprocess(QueueEntry.objects.filter(funnel__slug__in=list(self.sync.sides)).open(), None)
        for _turn in range(3):
            self.clock.advance(minutes=11)
            self.read_contacts()
        writes = self.sync.write_count
        self.read_contacts()
        assert (self.sync.wrong_contacts(), self.sync.write_count) == ([], writes)
        self.met["synced"] += writes

    def work(self, crash=None):
        pulse()
        if self.funnel.auto_reprocess and not self.funnel.paused:
            packet_actions.reprocess_after_outages(self.funnel)
        with crashing(crash[0], survive=crash[1], must=False) if crash else nullcontext():
            worker.drain()
        self.permissions.check()
        if not self.funnel.runs.filter(processor__name="upload", status__in=["queued", "running"]).exists():
            self.permissions.sweep_reads = False

    @rule(what=st.sampled_from(["cancel", "pause", "resume", "resume"]))
    def person_steps_in(self, what):
        if what == "cancel":
            self.cancel()
        else:
            getattr(funnel_actions, what)(self.funnel, None)

    @rule(name=st.sampled_from(["upload", "label", "deal"]))
    def person_approves_one_step(self, name):
        self.approve(self.funnel.processors.filter(name=name))
        self.work()

    def approve(self, steps):
        waiting = packets.at(steps, State.WAITING)
        self.permissions.release(waiting.values_list("pk", flat=True))
        packet_actions.approve(waiting, None)

    @rule(crash=crashes)
    def person_sends_now(self, crash):
        if packet_actions.send_now(packets.at(self.funnel.processors.all(), State.PARKED), None):
            self.hurried_at = timezone.now()
            self.met["sent now"] += 1
        self.work(crash)

    @rule(crash=crashes)
    def person_works_the_queue(self, crash):
        """Looks at the receiver before saying whether an unknown send arrived."""
        self.permissions.release(self.funnel.entries.open().values_list("packet_id", flat=True))
        for entry in self.funnel.entries.open().filter(failure="unknown"):
            arrived = message_of(entry.record) in self.sends()
            self.met["confirmed" if arrived else "sent again"] += 1
            (packet_actions.confirm if arrived else packet_actions.reprocess)(
                QueueEntry.objects.filter(pk=entry.pk), None
            )
        packet_actions.reprocess(self.funnel.entries.open().exclude(failure="unknown"), None)
        self.approve(self.funnel.processors.all())
        self.work(crash)

    def sends(self):
        records = {(record.key, record.revision): record for record in self.funnel.records.all()}
        return [message_of(records[event["key"], int(event["revision"])]) for event in self.crm.events]

    def totals(self):
        totals = Counter()
        for day in self.funnel.totals.values_list("day", flat=True):
            balance = reconciliation.balance(self.funnel, day)
            assert balance.problems == []
            totals.update(balance.counts)
        return totals

    @invariant()
    def nothing_is_lost_and_nothing_is_there_twice(self):
        assert self.totals()["lost"] == 0
        assert len(self.crm.keys) == len(set(self.crm.keys))
        assert len(self.sends()) == len(set(self.sends()))

    @invariant()
    def nothing_goes_unless_a_person_said_so(self):
        self.permissions.check()
        assert self.out_of_hours == []

    @invariant()
    def no_echo_is_written_back(self):
        assert not self.sync or self.sync.echoes() == []

    def teardown(self):
        with self.servers:
            if self.sync:
                self.sync_comes_to_rest()
        if hasattr(self, "funnel"):
            self.recover()
            self.nothing_is_lost_and_nothing_is_there_twice()
            self.nothing_goes_unless_a_person_said_so()
            self.all_is_delivered_or_queued()
            self.met["crashes"] += Run.objects.filter(funnel=self.funnel, status="interrupted").count()

    def recover(self):
        self.receiver_changes(("before", None), every=1)
        funnel_actions.resume(self.funnel, None)
        unfinished = packets.at(self.funnel.processors.all(), *UNFINISHED)
        self.every_parked_packet_is_taken()
        for turn in range(8):
            self.permissions.run_whole()
            funnel_actions.run(self.funnel, None)
            self.person_works_the_queue(None)
            self.every_parked_packet_is_taken()
            if turn and not unfinished.exists():
                return

    def every_parked_packet_is_taken(self):
        """With time alone, and no help from a person."""
        parked = packets.at(self.funnel.processors.all(), State.PARKED)
        for _turn in range(100):
            due = parked.exclude(due_at=None).order_by("due_at").values_list("due_at", flat=True).first()
            self.time_passes(max((due - timezone.now()).total_seconds() if due else 0, 60), None)
            if not parked.exists():
                return
        raise AssertionError(f"parked for ever: {list(parked.values())}")

    def all_is_delivered_or_queued(self):
        totals = self.totals()
        assert self.posted == totals["received"] == totals["duplicates"] + totals["delivered"] + totals["queued"]
        self.met.update(totals)

        def finished_at(name):
            done = Packet.objects.filter(processor__funnel=self.funnel, processor__name=name, delivered=True)
            return Record.objects.filter(pk__in=done.values("record_id")).order_by("revision")

        latest = {record.key: (record.revision, record.body["n"]) for record in finished_at("deal")}
        held = {deal["external_id"]: (int(deal["revision"]), deal["n"]) for deal in self.crm.deals.values()}
        assert held == latest
        in_doubt = {message_of(entry.record) for entry in self.funnel.entries.open().filter(failure="unknown")}
        assert set(self.sends()) - in_doubt == set(map(message_of, finished_at("ping"))) - in_doubt


def test_nothing_is_lost_and_nothing_is_sent_twice(sluice, clock, crm):
    numbers, met = count(), Counter()
    with connection.execute_wrapper(only_transitions_write_state):
        run_state_machine_as_test(
            lambda: Machine(sluice, clock, crm, numbers, met),
            settings=settings(phases=[Phase.generate], max_examples=EXAMPLES, stateful_step_count=25),
        )
    cases = ["duplicates", "delivered", "queued", "crashes", "confirmed", "sent again", "cancels", "sent now"]
    cases += ["held by a day off", "synced"]
    assert all(met[what] for what in cases), met
