from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from funnels.models import Processor, Record
from funnels.models.records import UNCHECKED
from storage.fields import JSONText


class IdempotencyKey(models.Model):
    """The ledger line of one outside effect."""

    class State(models.TextChoices):
        OPEN = "open", _("Not sent")
        BEGUN = "begun", _("Begun")
        DONE = "done", _("Done")
        UNKNOWN = "unknown", _("Outcome unknown")

    processor = models.ForeignKey(
        Processor, models.CASCADE, related_name="keys", db_index=False, verbose_name=_("processor")
    )
    # The hash of `key`. It stays when retention or `forget` has emptied the rest.
    digest = models.CharField(max_length=32)
    key = models.TextField(_("key"), blank=True)
    state = models.CharField(_("state"), max_length=10, choices=State, default=State.OPEN)
    updated_at = models.DateTimeField(_("changed"), default=timezone.now, db_index=True)
    # Who sent it last.
    run_id = models.BigIntegerField(null=True)
    packet_id = models.BigIntegerField(null=True)
    record = models.ForeignKey(Record, models.DO_NOTHING, null=True, related_name="+", **UNCHECKED)
    remote_id = models.TextField(_("receiver's id"), blank=True)
    reply = JSONText(_("reply"), null=True)
    # A deliberate resend must not be dropped by a receiver that remembers our header.
    resends = models.PositiveIntegerField(_("deliberate resends"), default=0)

    # The rest is for upserts: where `remote_id` holds, and the newest revision that may be there.
    target = models.CharField(max_length=32, blank=True)
    rank = models.TextField(blank=True)
    # When it may have been created without our learning its id.
    doubt_since = models.DateTimeField(null=True)
    sent = JSONText(_("sent"), null=True)
    read_back_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["processor", "digest"], name="one_line_an_effect")]
        indexes = [
            models.Index(fields=["record"], name="key_by_record"),
            models.Index(
                fields=["read_back_at"], name="key_by_read_back", condition=models.Q(read_back_at__isnull=False)
            ),
        ]
        verbose_name = _("idempotency key")
        verbose_name_plural = _("idempotency keys")

    def __str__(self) -> str:
        return self.key or self.digest
