from datetime import date, datetime, timedelta

from django.conf import settings
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from funnels.models import Funnel
from storage.fields import JSONText
from storage.locks import Lock, locked


class Contact(models.Model):
    """How and when a person can be reached."""

    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, related_name="contact")
    language = models.CharField(_("language"), max_length=10, blank=True)
    telegram_chat_id = models.CharField(
        _("Telegram chat id"), max_length=100, blank=True, help_text=_("Alerts go there too, if a bot is set up.")
    )
    slack_channel = models.CharField(_("Slack member id or channel"), max_length=100, blank=True)
    away_from = models.DateField(_("away from"), null=True, blank=True)
    away_until = models.DateField(
        _("away until"), null=True, blank=True, help_text=_("On these days, alerts go to the deputy.")
    )

    class Meta:
        verbose_name = _("contact details")
        verbose_name_plural = _("contact details")

    def __str__(self) -> str:
        return str(self.user)

    def is_away(self, day: date) -> bool:
        if not (self.away_from or self.away_until):
            return False
        return (self.away_from or day) <= day <= (self.away_until or day)


class Incident(models.Model):
    """One cause of trouble for one owner, however many rules and funnels it touches."""

    class Ending(models.TextChoices):
        QUIET = "quiet", _("Resolved")
        HANDED_OVER = "handed_over", _("Handed over")
        DROPPED = "dropped", _("No longer watched")

    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.CASCADE, related_name="incidents", verbose_name=_("owner")
    )
    cause = models.CharField(max_length=100)
    funnels = models.ManyToManyField(Funnel, related_name="incidents", verbose_name=_("funnels"))
    # Stored as rule names and figures, and put into words in each reader's language.
    findings = JSONText(default=list)
    opened_at = models.DateTimeField(_("opened"), default=timezone.now)
    # Empty while its cause lasts.
    quiet_since = models.DateTimeField(_("quiet since"), null=True)
    acknowledged_at = models.DateTimeField(_("acknowledged"), null=True)
    acknowledged_by = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+", verbose_name=_("acknowledged by")
    )
    # Those who had the opening mail, and so get the closing one.
    told = models.ManyToManyField(settings.AUTH_USER_MODEL, related_name="+", verbose_name=_("told"))
    # For each mail so far, the tasks that it set; and when the last was written.
    asked = JSONText(default=list)
    asked_at = models.DateTimeField(null=True)
    # Why no rule finds it any more. Empty while one does.
    ending = models.CharField(max_length=12, choices=Ending, blank=True)
    closed_at = models.DateTimeField(_("closed"), null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["owner", "cause"], condition=models.Q(closed_at=None), name="one_open_incident"
            )
        ]
        verbose_name = _("alert")
        verbose_name_plural = _("alerts")

    def __str__(self) -> str:
        return f"{self._meta.verbose_name} #{self.pk}"


class Message(models.Model):
    """The outbox. A message is stored with what caused it, and sent until it has gone."""

    class Channel(models.TextChoices):
        MAIL = "mail", _("Mail")
        TELEGRAM = "telegram", _("Telegram")
        SLACK = "slack", _("Slack")

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+", verbose_name=_("to"))
    channel = models.CharField(_("channel"), max_length=10, choices=Channel, default=Channel.MAIL)
    incident = models.ForeignKey(Incident, models.SET_NULL, null=True, related_name="messages")
    subject = models.TextField(_("subject"))
    text = models.TextField(_("text"))
    html = models.TextField(blank=True)
    created_at = models.DateTimeField(_("created"), default=timezone.now)
    # Empty once it has been sent.
    next_try_at = models.DateTimeField(_("next try"), null=True, default=timezone.now, db_index=True)
    attempts = models.PositiveIntegerField(_("attempts"), default=0)
    error = models.TextField(_("error"), blank=True)
    sent_at = models.DateTimeField(_("sent"), null=True)

    class Meta:
        verbose_name = _("outgoing message")
        verbose_name_plural = _("outbox")

    def __str__(self) -> str:
        return self.subject


class Mark(models.Model):
    """When something last happened: a heartbeat, or a duty that is done once in a while."""

    name = models.CharField(max_length=200, primary_key=True)
    at = models.DateTimeField()

    def __str__(self) -> str:
        return self.name

    @classmethod
    def touch(cls, name: str) -> None:
        with locked(Lock.DUTY):
            cls.objects.update_or_create(name=name, defaults={"at": timezone.now()})

    @classmethod
    def last(cls, name: str) -> datetime | None:
        return cls.objects.filter(name=name).values_list("at", flat=True).first()

    @classmethod
    def take(cls, name: str, due: datetime | timedelta) -> bool:
        """True for one caller only, if the duty was last done before `due`, or longer ago than that."""
        limit = timezone.now() - due if isinstance(due, timedelta) else due - timedelta.resolution
        if (last := cls.last(name)) and last > limit:
            return False
        with locked(Lock.DUTY):
            if cls.last(name) != last:
                return False
            cls.touch(name)
            return True
