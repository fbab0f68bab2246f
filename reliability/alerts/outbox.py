"""Messages are stored first and marked only once sent, so an outage delays them and loses none."""

import logging
import smtplib
from contextlib import AbstractContextManager
from datetime import timedelta
from urllib.parse import urlsplit

from django.conf import settings
from django.contrib.auth.models import User
from django.core.mail import EmailMultiAlternatives
from django.db import transaction
from django.db.models import F
from django.utils import timezone, translation
from django.utils.translation import gettext as _

from processors import http, secrets
from processors.failures import Failure, Invalid, Unavailable
from processors.templates import in_header
from reliability.alerts import slack
from reliability.alerts.people import administrators, can_be_mailed, name_of
from reliability.models import Contact, Incident, Message
from storage.text import digest, dumps

logger = logging.getLogger(__name__)
# While one process is sending a message, others leave it alone for this long.
SENDING = timedelta(minutes=5)
REFUSED_AGAIN_AFTER = timedelta(hours=1)
TELEGRAM_CHARACTERS = 2000


def language_of(user: User) -> AbstractContextManager[None]:
    chosen = Contact.objects.filter(user=user).values_list("language", flat=True).first()
    return translation.override(chosen or settings.LANGUAGE_CODE)


def post(user: User, subject: str, text: str, html: str = "", *, incident: Incident | None = None) -> None:
    """A message about an incident also goes to the person's Telegram and Slack, where those are set up."""
    fields = {"user": user, "subject": in_header(subject), "text": text, "incident": incident}
    chats = chats_of(user) if incident else []
    if user.email or not chats:
        Message.objects.create(html=html, **fields)
    for channel in chats:
        Message.objects.create(channel=channel, **fields)


def chats_of(user: User) -> list[Message.Channel]:
    set_up = {
        Message.Channel.TELEGRAM: settings.SLUICE_TELEGRAM_TOKEN and _chat_of(user),
        Message.Channel.SLACK: slack.channel_of(user),
    }
    return [channel for channel, where in set_up.items() if where and user.is_active]


def flush() -> None:
    """Send what is due, oldest first. A channel that is down is left until the next tick."""
    senders = {Message.Channel.MAIL: _mail, Message.Channel.TELEGRAM: _telegram, Message.Channel.SLACK: slack.send}
    down: set[str] = set()
    for message in Message.objects.filter(next_try_at__lte=timezone.now()).select_related("user").order_by("id"):
        row, now = Message.objects.filter(pk=message.pk), timezone.now()
        if message.channel in down:
            continue
        if message.channel != Message.Channel.MAIL and not message.user.is_active:
            # They have left since it was written. Whoever stands in is told in their own chats.
            with transaction.atomic():
                row.delete()
            continue
        with transaction.atomic():
            if not row.filter(next_try_at__lte=now).update(next_try_at=now + SENDING, attempts=F("attempts") + 1):
                continue
        try:
            senders[Message.Channel(message.channel)](message)
            result = {"sent_at": timezone.now(), "next_try_at": None, "error": ""}
        except Failure as failure:
            logger.warning("Message %s could not be sent: %s", message.pk, failure.message)
            refused = isinstance(failure, Invalid)
            result = {"next_try_at": now + REFUSED_AGAIN_AFTER if refused else now, "error": failure.message}
            if not refused:
                down.add(message.channel)
        with transaction.atomic():
            row.update(**result)


def _mail(message: Message) -> None:
    # The person may have been deactivated, or have lost their address, since it was written.
    to = [message.user.email] if can_be_mailed(message.user) else [each.email for each in administrators()]
    if not to:
        problem = _("%(name)s has no e-mail address.") if message.user.is_active else _("%(name)s is deactivated.")
        raise Invalid(problem % {"name": name_of(message.user)})
    # The same id on every try lets a mail server drop a copy.
    message_id = f"<{digest(message.pk, message.created_at)}@{urlsplit(settings.SLUICE_URL).hostname}>"
    headers = {"Message-ID": message_id, "Auto-Submitted": "auto-generated"}
    mail = EmailMultiAlternatives(message.subject, message.text, to=to, headers=headers)
    if message.html:
        mail.attach_alternative(message.html, "text/html")
    try:
        mail.send()
    except (smtplib.SMTPRecipientsRefused, smtplib.SMTPDataError, ValueError) as error:
        raise Invalid(_("The mail was refused: %(error)s") % {"error": error}) from None
    except OSError as error:
        said = secrets.redact(str(error), [settings.EMAIL_HOST_PASSWORD])
        raise Unavailable(_("The mail server did not take it: %(error)s") % {"error": said}) from None


def _telegram(message: Message) -> None:
    url = f"{settings.SLUICE_TELEGRAM_URL}/bot{settings.SLUICE_TELEGRAM_TOKEN}/sendMessage"
    body = dumps({"chat_id": _chat_of(message.user), "text": message.text[:TELEGRAM_CHARACTERS]})
    status = http.request("POST", url, {"Content-Type": "application/json"}, body.encode(), changes=True).status
    if status != 200:
        raise (Invalid if 400 <= status < 429 else Unavailable)(f"Telegram: HTTP {status}")


def _chat_of(user: User) -> str:
    return Contact.objects.filter(user=user).values_list("telegram_chat_id", flat=True).first() or ""
