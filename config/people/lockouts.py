"""Who has given too many wrong passwords or codes, and letting them try again."""

from typing import Any

from axes.models import AccessAttempt
from axes.utils import reset
from django.conf import settings
from django.contrib.auth.models import User
from django.db.models import Sum
from django.db.models.signals import pre_save
from django.dispatch import receiver
from django.utils import timezone

from config.people.models import Authenticator, ResetMail


def locked_names() -> set[str]:
    """A name counts even if it is paused at only one address."""
    recent = AccessAttempt.objects.filter(attempt_time__gte=timezone.now() - settings.AXES_COOLOFF_TIME)
    pairs = recent.values("username", "ip_address").annotate(failures=Sum("failures_since_start"))
    names = {str(pair["username"]) for pair in pairs.filter(failures__gte=settings.AXES_FAILURE_LIMIT)}
    guessed_at = Authenticator.objects.filter(throttling_failure_count__gt=0).select_related("user")
    return names | {each.user.get_username() for each in guessed_at if not each.verify_is_allowed()[0]}


def unlock(user: User) -> None:
    reset(username=user.get_username())
    Authenticator.objects.filter(user=user).update(throttling_failure_count=0, throttling_failure_timestamp=None)


@receiver(pre_save, sender=User)
def end_with_a_new_password(instance: User, update_fields: Any, **_: Any) -> None:
    """Whoever sets it: the person by mail, an administrator, or `changepassword`.

    The pause after wrong codes stays. Otherwise whoever reads the person's mail could go on guessing them.
    """
    if not instance.pk or (update_fields and "password" not in update_fields):
        return
    if User.objects.filter(pk=instance.pk).exclude(password=instance.password).exists():
        reset(username=instance.get_username())
        ResetMail.objects.filter(user=instance).delete()
