"""The run log, which is also the queue of work."""

import uuid
from functools import cached_property

from django.conf import settings
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

from funnels.models.graph import Funnel, Processor


class Status(models.TextChoices):
    QUEUED = "queued", pgettext_lazy("run status", "Waiting to start")
    RUNNING = "running", _("Running")
    SUCCEEDED = "succeeded", _("Succeeded")
    FAILED = "failed", _("Failed")
    CANCELLED = "cancelled", _("Cancelled")
    INTERRUPTED = "interrupted", _("Interrupted")


class Trigger(models.TextChoices):
    SCHEDULE = "schedule", _("Schedule")
    EVENT = "event", _("Event")
    MANUAL = "manual", _("By hand")
    REPEAT = "repeat", _("Repeat")
    CASCADE = "cascade", _("After the previous step")
    DUE = "due", _("A wait ended")
    RETRY = "retry", _("Retry")
    APPROVAL = "approval", _("Approval")
    REPROCESS = "reprocess", pgettext_lazy("run trigger", "Reprocess")
    RESUME = "resume", pgettext_lazy("run trigger", "Resume")
    RESCUE = "rescue", _("After an interruption")
    REPLAY = "replay", pgettext_lazy("run trigger", "Replay")


class Reach(models.IntegerChoices):
    """What follows a run."""

    BY_MODE = 0, _("An Auto processor cascades, a Manual one stops")
    CASCADE = 1, _("Cascades")
    WHOLE = 2, _("Every descendant runs")


class RunQuerySet(models.QuerySet["Run"]):
    def live(self) -> "RunQuerySet":
        return self.filter(status=Status.RUNNING, lease_until__gt=timezone.now())

    def pending(self) -> "RunQuerySet":
        """Queued or live. A run whose worker has died is neither."""
        return self.filter(status__in=[Status.QUEUED, Status.RUNNING]).exclude(lease_until__lte=timezone.now())


class Run(models.Model):
    funnel = models.ForeignKey(Funnel, models.CASCADE, related_name="runs", db_index=False, verbose_name=_("funnel"))
    processor = models.ForeignKey(
        Processor, models.CASCADE, related_name="runs", db_index=False, verbose_name=_("processor")
    )
    pass_id = models.UUIDField(_("pass"), default=uuid.uuid4, db_index=True)
    trigger = models.CharField(_("trigger"), max_length=10, choices=Trigger)
    user = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.SET_NULL,
        null=True,
        related_name="+",
        db_index=False,
        verbose_name=_("started by"),
    )
    slot = models.DateTimeField(_("slot"), null=True)
    reach = models.PositiveSmallIntegerField(choices=Reach, default=Reach.BY_MODE)
    # A polling source reads only when asked to; other triggers just move its packets.
    reads = models.BooleanField(default=False)
    # What it reads passes Manual steps, because a person ran the whole funnel.
    sweeps = models.BooleanField(default=False)
    # Its place in a row of self-repeats, and the rescues since there was last any progress.
    streak = models.PositiveIntegerField(default=1)
    rescues = models.PositiveSmallIntegerField(default=0)
    # It goes on from a run that gave way to another funnel: the records that this cycle has already handled, and
    # until when the funnel lets others go first.
    carried = models.PositiveIntegerField(default=0)
    behind_until = models.DateTimeField(null=True)
    # The id of the run whose place in the queue it keeps.
    place = models.BigIntegerField(null=True)
    # In a sync pass, the id of that pass's first run.
    caller = models.BigIntegerField(null=True)
    # That pass's final data goes back to a webhook's sender, which delivers the record.
    answers_sender = models.BooleanField(default=False)

    status = models.CharField(_("status"), max_length=12, choices=Status, default=Status.QUEUED)
    cancel_requested = models.BooleanField(default=False)
    worker = models.CharField(_("worker"), max_length=300, blank=True)
    lease_until = models.DateTimeField(null=True)
    queued_at = models.DateTimeField(pgettext_lazy("when", "queued"), default=timezone.now)
    started_at = models.DateTimeField(_("started"), null=True)
    finished_at = models.DateTimeField(_("finished"), null=True)

    handled = models.PositiveIntegerField(_("handled"), default=0)
    failed = models.PositiveIntegerField(pgettext_lazy("how many", "failed"), default=0)
    # Of those failed, the ones that a service did not take.
    unanswered = models.PositiveIntegerField(default=0)
    yes = models.PositiveIntegerField(_("Yes"), default=0)
    no = models.PositiveIntegerField(_("No"), default=0)
    parked = models.PositiveIntegerField(_("parked"), default=0)
    already_sent = models.PositiveIntegerField(_("already sent"), default=0)
    duplicates = models.PositiveIntegerField(_("duplicates"), default=0)
    tokens = models.PositiveBigIntegerField(_("tokens"), default=0)
    error = models.TextField(_("error"), blank=True)
    warning = models.TextField(_("warning"), blank=True)
    note = models.TextField(_("note"), blank=True)

    objects = RunQuerySet.as_manager()
    # Not stored: it took the last free place, beside other runs.
    is_crowded = False

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["processor"], condition=models.Q(status="queued"), name="one_queued_run")
        ]
        indexes = [
            models.Index(fields=["status", "funnel"], name="run_by_status"),
            models.Index(fields=["processor", "id"], name="run_by_processor"),
            models.Index(fields=["funnel", "finished_at"], name="run_by_finish"),
        ]
        verbose_name = _("run")
        verbose_name_plural = _("runs")

    def __str__(self) -> str:
        return f"{self.processor} #{self.pk}"

    @cached_property
    def followers(self) -> list["Run"]:
        """Not stored: the lines of the steps below that have handled their packets in this run's transactions."""
        return []

    @property
    def has_problems(self) -> bool:
        """Such a run is never shown plain green."""
        return bool(self.failed or self.error) or self.status in (Status.FAILED, Status.INTERRUPTED)

    @property
    def summary(self) -> str:
        """Its counts as one line: `handled: 11, Yes: 6, No: 4, failed: 1`."""
        names = ["handled", "duplicates", "yes", "no", "parked", "failed", "already_sent", "tokens"]
        labels = {field.name: field.verbose_name for field in self._meta.fields}
        return ", ".join(
            f"{labels[name]}: {getattr(self, name)}" for name in names if getattr(self, name) or name == "handled"
        )
