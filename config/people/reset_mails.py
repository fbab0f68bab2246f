"""Mailing a link for a new password. It goes round the outbox, whose messages other people can read."""

import logging
from datetime import timedelta

from django.conf import settings
from django.contrib.auth.models import User
from django.core.mail import EmailMessage
from django.db import transaction
from django.template.loader import render_to_string
from django.utils import timezone
from django.utils.translation import gettext as _

from config import logs
from config.people.models import ResetMail
from processors.failures import Failure
from reliability.alerts import outbox

logger = logging.getLogger(__name__)
MOST_UNUSED = 3
LEAST_APART = timedelta(minutes=1)


def send(user: User, path: str) -> None:
    """It says nothing of how that went, because the page must not tell who has an account."""
    turn = _take_turn(user)
    if turn is None:
        return
    with outbox.language_of(user):
        facts = {"name": outbox.name_of(user), "username": user.get_username(), "link": settings.SLUICE_URL + path}
        text = render_to_string("mail/password_reset.txt", facts)
        mail = EmailMessage(_("A new password for Sluice"), text, to=[user.email])
    mail.extra_headers["Auto-Submitted"] = "auto-generated"
    try:
        mail.send()
    except (OSError, ValueError, Failure) as error:
        logger.error("The link for a new password could not be mailed to user %s: %s", user.pk, logs.describe(error))
        ResetMail.objects.filter(pk=turn.pk).update(failed=True)


@transaction.atomic
def _take_turn(user: User) -> ResetMail | None:
    """Only links that still work are counted, so a stranger who uses up the turns cannot keep the person out."""
    user = User.objects.select_for_update().get(pk=user.pk)
    now = timezone.now()
    expired_before = now - timedelta(seconds=settings.PASSWORD_RESET_TIMEOUT)
    mails = ResetMail.objects.filter(user=user)
    # Signing in ends a link too.
    mails.filter(at__lt=max(expired_before, user.last_login or expired_before)).delete()
    if mails.filter(at__gt=now - LEAST_APART).exists() or mails.filter(failed=False).count() >= MOST_UNUSED:
        return None
    return ResetMail.objects.create(user=user)
