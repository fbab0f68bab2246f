"""What arrived, and where it has been.

These tables are written in bulk, so they have database defaults, few indexes and no foreign key
constraints. Reconciliation, not the database, notices a missing row.
"""

from decimal import Decimal
from typing import Any

from django.db import models
from django.db.models import Q
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

from funnels.models.graph import Branch, Funnel, Processor
from storage.fields import Amount, JSONText
from storage.text import key_digest

UNCHECKED: dict[str, Any] = {"db_index": False, "db_constraint": False}


class Record(models.Model):
    """One thing that arrived. Retention empties it, and keeps the hashes so that it is still known."""

    funnel = models.ForeignKey(Funnel, models.DO_NOTHING, related_name="records", verbose_name=_("funnel"), **UNCHECKED)
    key = models.TextField(_("key"))
    key_hash = models.CharField(max_length=32, db_index=False)
    content_hash = models.CharField(max_length=32)
    revision = models.PositiveIntegerField(_("revision"))
    # The `version` template's value, in a form that sorts. With none, the highest that the key had when this came.
    version = models.TextField(db_default="")
    body = JSONText(_("original body"), null=True)
    meta = JSONText(null=True)
    amount = Amount(_("amount"))
    received_at = models.DateTimeField(_("received"))
    day = models.DateField(_("day"))
    # The few records that admission has something to say about: see `funnels.identity`.
    marks = JSONText(null=True)
    # It has come again as a duplicate, but not after this day. Set a month ahead, so that it is seldom written.
    seen_until = models.DateField(null=True)
    # Set when its packets are pruned: what they said.
    outcome = models.CharField(max_length=10, db_default="")
    # Set then too: what it left at each destination, which a later revision may still replace.
    traces = JSONText(null=True)
    # Set if it did not arrive, but is a group of this many: see `funnels.wholes`.
    members = models.PositiveIntegerField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["key_hash"], name="record_by_key"),
            models.Index(fields=["funnel", "day"], name="record_by_day"),
            models.Index(fields=["funnel", "day"], name="revision_by_day", condition=Q(revision__gt=1)),
        ]
        verbose_name = _("record")
        verbose_name_plural = _("records")

    def __str__(self) -> str:
        return self.key

    @staticmethod
    def hash_of(funnel_id: int, key: str) -> str:
        return key_digest(key, funnel_id)


class State(models.TextChoices):
    WAITING = "waiting", _("Waiting")
    PARKED = "parked", _("Parked")
    RUNNING = "running", _("Running")
    DONE = "done", _("Done")
    FILTERED = "filtered", _("Filtered")
    QUEUED = "queued", _("Queued")
    DIVERTED = "diverted", _("Diverted")
    DISMISSED = "dismissed", _("Dismissed")
    REPLACED = "replaced", _("Replaced")


UNFINISHED = (State.WAITING, State.PARKED, State.RUNNING)


class Permit(models.IntegerChoices):
    """Only a released packet is taken by a run."""

    HELD = 0, _("Waiting for approval")
    RELEASED = 1, _("Released")
    WITHDRAWN = 2, _("Stopped by Cancel")


NEEDING_A_PERSON = (Permit.HELD, Permit.WITHDRAWN)


class Reason(models.TextChoices):
    """Why a packet is parked."""

    DELAY = "delay", _("Waiting for its time")
    WINDOW = "window", _("Waiting for the window to open")
    RETRY = "retry", _("Waiting to be tried again")
    PACING = "pacing", _("Held by the hourly limit")
    HOURLY = "hourly", _("Held by the step's hourly limit")
    LIMIT = "limit", _("Held by the connection's rate limit")
    BUDGET = "budget", _("The day's tokens are spent")
    LOOKUP = "lookup", _("Waiting for the receiver's search to catch up")
    DOUBT = "doubt", _("Waiting, since an earlier write may still take effect")
    BUSY = "busy", _("The same key is being sent by another run")
    JOIN = "join", _("Waiting for its parts")
    GROUP = "group", _("Waiting for its group to close")
    SIZE = "size", _("Waiting for its group to fill")
    REST = "rest", _("Waiting for the records that are still on their way to its group")
    EVENT = "event", _("Waiting for its event")
    EARLY = "early", _("This event came early, and waits for its record")


GATHERING = (Reason.JOIN, Reason.GROUP, Reason.SIZE, Reason.REST, Reason.EVENT, Reason.EARLY)
_PARKED_PROPERLY = (
    Q(state="parked", permit=Permit.RELEASED, caller=None)
    & ~Q(reason="")
    & (Q(due_at__isnull=False) | Q(reason="pacing"))
)
_NO_PRIVILEGE = Q(sweeping=False, rush=False, caller=None)
_ON_ITS_WAY = Q(state__in=["waiting", "parked", "running"])


class Packet(models.Model):
    """One record's stop at one processor. Only `funnels.transitions` changes its state."""

    record = models.ForeignKey(Record, models.DO_NOTHING, related_name="packets", verbose_name=_("record"), **UNCHECKED)
    processor = models.ForeignKey(
        Processor, models.DO_NOTHING, related_name="packets", verbose_name=_("processor"), **UNCHECKED
    )
    parent_id = models.BigIntegerField(null=True)
    run_id = models.BigIntegerField(null=True)
    state = models.CharField(_("state"), max_length=10, choices=State)
    permit = models.PositiveSmallIntegerField(pgettext_lazy("of a packet", "permission"), choices=Permit)
    # Its release passes to its descendants, as in a whole-funnel run.
    sweeping = models.BooleanField(db_default=False)
    # The first run of the sync pass that owns it. Workers leave it alone.
    caller = models.BigIntegerField(null=True)
    # Tells the parts of a split record apart; added to its key.
    part = models.TextField(db_default="")
    # It is here, or below a split's Removed branch, because its revision no longer has this part.
    removed_part = models.TextField(db_default="")
    # It belongs to this replay. The first such packet is a child of the one whose place it takes.
    replay_id = models.BigIntegerField(null=True)

    # At a gathering step. `direct`: it came by the second input, as an event or as the record at its split.
    direct = models.BooleanField(db_default=False)
    # The hash by which its group, or its event, finds it.
    mark = models.CharField(max_length=32, null=True)  # noqa: DJ001
    waits_since = models.DateTimeField(null=True)
    # The group's record, whose outcome it takes.
    whole_id = models.BigIntegerField(null=True)
    # The packet of a part's record, of a record's event, or of an event's record.
    partner_id = models.BigIntegerField(null=True)

    # Data is stored only where a step changed it. Otherwise it is that of the packet `holder`,
    # or, with no holder, the record's body.
    data = JSONText(null=True)
    holder = models.ForeignKey("self", models.DO_NOTHING, null=True, related_name="+", **UNCHECKED)
    # The parts of a large record share its other fields. These are the `output` of the packet `base`, at the
    # split, and the data has only what differs.
    base = models.ForeignKey("self", models.DO_NOTHING, null=True, related_name="+", **UNCHECKED)
    # The length of all its data as JSON, by which batches are bounded.
    size = models.PositiveIntegerField(db_default=0)
    # What a step made of it, when there is no child to hold that.
    output = JSONText(null=True)
    output_on_base = models.BooleanField(db_default=False)

    created_at = models.DateTimeField(_("arrived"))
    due_at = models.DateTimeField(_("due"), null=True)
    reason = models.CharField(_("reason"), max_length=10, choices=Reason, db_default="")
    # A person said "send now": the step's delay and limit do not apply, nor its window before `rush_until`.
    rush = models.BooleanField(db_default=False)
    rush_until = models.DateTimeField(null=True)
    attempts = models.PositiveSmallIntegerField(_("attempts"), db_default=0)
    interruptions = models.PositiveSmallIntegerField(db_default=0)
    errors = JSONText(null=True)
    refused_at = models.DateTimeField(null=True)
    limited_since = models.DateTimeField(null=True)
    # The bulk part that it was first sent in, and is retried with.
    bundle = models.CharField(max_length=32, db_default="")

    finished_at = models.DateTimeField(_("finished"), null=True)
    branch = models.CharField(_("branch"), max_length=10, choices=Branch, db_default="")
    children = models.PositiveIntegerField(db_default=0)
    delivered = models.BooleanField(_("delivered"), db_default=False)
    remote_id = models.TextField(_("receiver's id"), db_default="")
    note = models.TextField(_("note"), db_default="")

    class Meta:
        indexes = [
            models.Index(fields=["record"], name="packet_by_record"),
            models.Index(fields=["processor", "state", "permit", "id"], name="packet_by_state"),
            models.Index(fields=["due_at"], name="packet_by_due_time", condition=models.Q(state="parked")),
            models.Index(fields=["replay_id", "state"], name="packet_by_replay", condition=Q(replay_id__isnull=False)),
            models.Index(fields=["mark", "state"], name="packet_by_mark", condition=Q(mark__isnull=False)),
            models.Index(fields=["whole_id"], name="packet_by_whole", condition=Q(whole_id__isnull=False)),
        ]
        constraints = [
            models.CheckConstraint(
                name="only_parked_packets_are_due",
                condition=_PARKED_PROPERLY | (~Q(state="parked") & Q(due_at=None, reason="")),
            ),
            models.CheckConstraint(
                name="privileges_end_with_the_release",
                condition=_NO_PRIVILEGE | (_ON_ITS_WAY & Q(permit=Permit.RELEASED)),
            ),
        ]
        verbose_name = _("packet")
        verbose_name_plural = _("packets")

    def __str__(self) -> str:
        return f"{self.record} → {self.processor}"

    @property
    def input(self) -> Any:
        """The data as it reached the step."""
        data = self.data if self.data is not None else self.holder.data if self.holder else self.record.body
        return {**self.base.output, **data} if self.base else data

    @property
    def kept_output(self) -> Any:
        """What the step made of it, if that is stored here."""
        return {**self.base.output, **self.output} if self.base and self.output_on_base else self.output

    @property
    def final_data(self) -> Any:
        """The data as it left the step, for a packet with no child to hold that."""
        return self.input if self.output is None else self.kept_output


class DayTotal(models.Model):
    """Counted at admission, apart from records and packets, so that reconciliation can disagree with it."""

    funnel = models.ForeignKey(Funnel, models.CASCADE, related_name="totals", db_index=False)
    day = models.DateField()
    received = models.PositiveBigIntegerField(default=0)
    duplicates = models.PositiveBigIntegerField(default=0)
    received_amount = Amount(default=Decimal)
    duplicates_amount = Amount(default=Decimal)
    tokens = models.PositiveBigIntegerField(default=0)
    last_received_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["funnel", "day"], name="one_total_a_day")]

    def __str__(self) -> str:
        return f"{self.funnel} {self.day}"
