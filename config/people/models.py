from django.conf import settings
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext as _
from django_otp.models import Device, ThrottlingMixin

from storage.fields import JSONText


class Authenticator(ThrottlingMixin, Device):
    """A person's authenticator app. django-otp's own devices would keep the key and the recovery codes in the clear."""

    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, related_name="authenticator")
    # A person has one app, and it is stored only once it has given a code.
    name = confirmed = None
    sealed_key = models.TextField()
    # The half-minute of the last code that was taken, so that no code works twice.
    last_step = models.BigIntegerField(default=-1)
    # Hashes of the recovery codes that are still unused.
    recovery = JSONText(default=list)
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return _("the authenticator app of %(name)s") % {"name": self.user}

    def get_throttle_factor(self) -> int:
        """The seconds to wait after one wrong code. Each further one doubles them."""
        return 1


class SignInRules(models.Model):
    """One row at most, for the whole installation."""

    two_steps_required = models.BooleanField(default=False)

    def __str__(self) -> str:
        return _("Signing in")


class ResetMail(models.Model):
    """A try at mailing someone a link for a new password. They are counted, so that nobody can be flooded."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    at = models.DateTimeField(default=timezone.now)
    failed = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"{self.user} {self.at:%Y-%m-%d %H:%M %Z}"
