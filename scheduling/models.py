from datetime import date, time, timedelta, tzinfo

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from funnels.calendars import NO_HOLIDAYS
from funnels.models import Funnel
from funnels.windows import every_day
from processors import zones
from scheduling.triggers.slots import Timetable
from storage.fields import JSONText


class Schedule(models.Model):
    """Save it with `scheduling.triggers.schedules.save`, which works out the next slot."""

    class Overlap(models.TextChoices):
        SKIP = "skip", _("Skip the slot")
        WAIT = "wait", _("Wait until it is free")

    funnel = models.OneToOneField(Funnel, models.CASCADE, related_name="schedule", verbose_name=_("funnel"))
    enabled = models.BooleanField(_("switched on"), default=True)
    days = JSONText(_("days"), default=every_day)
    # In place of `days`, if there are any.
    month_days = JSONText(_("days of the month"), default=list, blank=True)
    skip_holidays = models.BooleanField(
        _("skip holidays"), default=False, help_text=_("By the calendar in the funnel's passport.")
    )
    at = models.TimeField(_("first time"), default=time())
    every_minutes = models.PositiveIntegerField(
        _("repeat every, minutes"),
        null=True,
        blank=True,
        validators=[MinValueValidator(1), MaxValueValidator(1440)],
        help_text=_("Until local midnight."),
    )
    time_zone = models.CharField(
        _("time zone"),
        max_length=64,
        blank=True,
        validators=[zones.validate_zone],
        help_text=_("Such as Europe/Berlin, MSK or MSK+2. The funnel's if empty."),
    )
    late_minutes = models.PositiveIntegerField(
        _("may start late by, minutes"), default=60, validators=[MinValueValidator(1), MaxValueValidator(44_640)]
    )
    overlap = models.CharField(_("if the funnel is busy"), max_length=10, choices=Overlap, default=Overlap.SKIP)

    next_slot = models.DateTimeField(_("next slot"), null=True, editable=False, db_index=True)
    # The slot that is waiting for the funnel to be free.
    waiting_slot = models.DateTimeField(null=True, editable=False)
    # Slots after this are expected, even once it has been switched off: see scheduling.periodic.silence.
    expected_after = models.DateTimeField(null=True, editable=False)
    # `Timetable.kept`, as ISO dates.
    kept_days = JSONText(default=dict, editable=False)

    class Meta:
        verbose_name = _("schedule")
        verbose_name_plural = _("schedules")

    def __str__(self) -> str:
        return str(self.funnel)

    @property
    def zone(self) -> tzinfo:
        return zones.zone(self.time_zone or self.funnel.time_zone)

    @property
    def timetable(self) -> Timetable:
        calendar = self.funnel.calendar if self.skip_holidays else NO_HOLIDAYS
        kept = {date.fromisoformat(day): date.fromisoformat(fires_on) for day, fires_on in self.kept_days.items()}
        return Timetable(self.days, self.at, self.every_minutes, self.zone, self.month_days, calendar, kept)

    @property
    def lateness(self) -> timedelta:
        return timedelta(minutes=self.late_minutes)


class Slot(models.Model):
    """The slot log. It belongs to the funnel, so a schedule that is deleted and made again cannot fire twice."""

    class Outcome(models.TextChoices):
        FIRED = "fired", _("Fired")
        SKIPPED = "skipped", _("Skipped")
        MISSED = "missed", _("Missed")

    class Why(models.TextChoices):
        BUSY = "busy", _("The funnel was still running")
        PAUSED = "paused", _("The funnel was paused")
        FIRED_TODAY = "fired_today", _("It had already fired on this day when the schedule was changed")
        DOWN = "down", _("Sluice was not running in time")
        SAVED = "saved", _("The schedule was saved before it could fire")
        HOLIDAY = "holiday", _("A holiday")
        MOVED = "moved", _("A holiday: the slot is moved to a working day of the same month")

    funnel = models.ForeignKey(Funnel, models.CASCADE, related_name="slots", db_index=False, verbose_name=_("funnel"))
    at = models.DateTimeField(_("slot"))
    outcome = models.CharField(_("outcome"), max_length=10, choices=Outcome)
    why = models.CharField(_("why"), max_length=12, blank=True, choices=Why)
    pass_id = models.UUIDField(_("pass"), null=True)
    logged_at = models.DateTimeField(_("logged"), default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["funnel", "at"], name="one_line_a_slot")]
        verbose_name = _("slot")
        verbose_name_plural = _("slots")

    def __str__(self) -> str:
        return f"{self.funnel} {self.at:%Y-%m-%d %H:%M %Z}"

    @property
    def is_ahead(self) -> bool:
        """Holidays, and slots that a changed schedule holds back, are logged before their time."""
        return self.outcome == self.Outcome.SKIPPED and self.at > timezone.now()
