from typing import Any

from django.conf import settings
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

from funnels.models import Funnel, Packet, Processor, Record
from processors.failures import FailureClass
from reliability.models.ledger import IdempotencyKey
from storage.fields import JSONText


class QueueEntryQuerySet(models.QuerySet["QueueEntry"]):
    def open(self) -> "QueueEntryQuerySet":
        return self.filter(status=QueueEntry.Status.OPEN)


class QueueEntry(models.Model):
    """A packet that could not be handled, kept whole. If it fails again, the same entry opens again."""

    class Status(models.TextChoices):
        OPEN = "open", _("Open")
        REPROCESSED = "reprocessed", _("Reprocessed")
        CONFIRMED = "confirmed", _("It arrived")
        ACCEPTED = "accepted", _("Receiver's version kept")
        DISMISSED = "dismissed", _("Dismissed")
        DIVERTED = "diverted", _("Diverted")
        REPLAYED = "replayed", _("Replayed")

    funnel = models.ForeignKey(Funnel, models.CASCADE, related_name="entries", db_index=False, verbose_name=_("funnel"))
    processor = models.ForeignKey(Processor, models.CASCADE, related_name="entries", verbose_name=_("processor"))
    packet = models.OneToOneField(Packet, models.DO_NOTHING, db_constraint=False, related_name="entry")
    record = models.ForeignKey(Record, models.DO_NOTHING, db_constraint=False, related_name="entries")
    key = models.TextField(_("key"))
    failure = models.CharField(_("failure"), max_length=20, choices=FailureClass)
    error = models.TextField(_("error"))
    # The error without the record's own values, so that like entries can be grouped.
    cause = models.CharField(_("cause"), max_length=200)
    body = JSONText(_("original body"), null=True)
    data = JSONText(_("data at the step"), null=True)
    corrected = JSONText(_("corrected data"), null=True)
    # If read-back found the record changed: a hash of each such field with the receiver's value.
    differences = JSONText(null=True)
    # If a correction changed the amount: from what to what. It holds for this packet, and for those of its children
    # whose ids are above `amount_after`. These outlast the data.
    amount_before = models.TextField(blank=True, db_default="")
    amount = models.TextField(blank=True, db_default="")
    amount_after = models.BigIntegerField(db_default=0)
    status = models.CharField(_("status"), max_length=12, choices=Status, default=Status.OPEN)
    created_at = models.DateTimeField(_("first queued"), default=timezone.now)
    failed_at = models.DateTimeField(pgettext_lazy("when", "failed"), default=timezone.now)
    closed_at = models.DateTimeField(_("closed"), null=True)

    objects = QueueEntryQuerySet.as_manager()

    class Meta:
        indexes = [models.Index(fields=["status", "funnel"], name="entry_by_status")]
        verbose_name = _("queue entry")
        verbose_name_plural = _("unprocessed queue")

    def __str__(self) -> str:
        return self.key

    @property
    def original(self) -> Any:
        """The body as it arrived. The entries of a large record's parts do not each keep a copy."""
        return self.record.body if self.body is None and self.data is not None else self.body

    @property
    def current(self) -> Any:
        """The data with which it would be reprocessed."""
        return self.data if self.corrected is None else self.corrected


class Action(models.Model):
    """Who did what, and when. With no user, it was a command or Sluice itself."""

    class Verb(models.TextChoices):
        CORRECT = "correct", _("Corrected")
        REPROCESS = "reprocess", _("Reprocessed")
        CONFIRM = "confirm", _("Confirmed that it arrived")
        ACCEPT = "accept", _("Kept the receiver's version")
        DISMISS = "dismiss", _("Dismissed")
        ADD_KEY = "add_key", _("Added an idempotency key")
        RELEASE_KEY = "release_key", _("Released an idempotency key")
        APPROVE = "approve", _("Approved")
        SEND_NOW = "send_now", _("Sent now")
        CANCEL = "cancel", _("Cancelled")
        PAUSE = "pause", _("Paused")
        RESUME = "resume", _("Resumed")
        REPLAY = "replay", _("Replayed")
        RUN = "run", _("Released by running the step")
        RUN_WHOLE = "run_whole", _("Released by running the whole funnel")

    at = models.DateTimeField(_("time"), default=timezone.now, db_index=True)
    user = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+", verbose_name=_("who")
    )
    funnel = models.ForeignKey(Funnel, models.CASCADE, related_name="actions", verbose_name=_("funnel"))
    verb = models.CharField(_("what"), max_length=12, choices=Verb)
    entry = models.ForeignKey(QueueEntry, models.CASCADE, null=True, related_name="actions")
    key = models.ForeignKey(IdempotencyKey, models.CASCADE, null=True, related_name="actions")
    note = models.TextField(_("note"), blank=True)
    # The user's name, so that a trace still has it when the account is gone.
    who = models.CharField(max_length=150, blank=True, db_default="")
    # The packets that it was done to, as [first id, last id] of each unbroken row, and the highest of those ids.
    packets = JSONText(null=True)
    last_packet_id = models.BigIntegerField(null=True)
    # Of a correction, field by field: [before, after].
    changes = JSONText(null=True)

    class Meta:
        ordering = ["id"]
        indexes = [
            models.Index(
                fields=["funnel", "last_packet_id"],
                name="action_by_packet",
                condition=models.Q(last_packet_id__isnull=False),
            ),
            # The search reads every correction.
            models.Index(fields=["entry"], name="correction_by_entry", condition=models.Q(changes__isnull=False)),
        ]
        verbose_name = _("action")
        verbose_name_plural = _("actions")

    def __str__(self) -> str:
        return self.get_verb_display()
