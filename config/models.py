"""How scripts sign in, and which forms the admin has acted on."""

import hashlib
import secrets
from datetime import datetime, timedelta

from django.conf import settings
from django.contrib.auth.models import User
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from config.people import models as people  # noqa: F401 (they are this app's models too)

# A token's use is noted this seldom, so that reading through the API is not a write each time.
NOTE_USE_EVERY = timedelta(hours=1)
MOST_TOKEN_DAYS = 3660


def _hash(secret: str) -> str:
    # A token is random and long, so it needs no slow hash as a password does.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class ApiToken(models.Model):
    """It can do what its user can do. Only its hash is kept."""

    user = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.CASCADE, related_name="api_tokens", verbose_name=_("user")
    )
    name = models.CharField(_("name"), max_length=100, blank=True, help_text=_("Which script it is for."))
    digest = models.CharField(max_length=64, unique=True)
    created_at = models.DateTimeField(_("created"), default=timezone.now)
    expires_at = models.DateTimeField(_("expires"), null=True)
    revoked_at = models.DateTimeField(_("revoked"), null=True)
    used_at = models.DateTimeField(_("last used"), null=True)

    class Meta:
        verbose_name = _("API token")
        verbose_name_plural = _("API tokens")

    def __str__(self) -> str:
        return self.name or f"#{self.pk}"

    @classmethod
    def issue(cls, user: User, name: str = "", days: int | None = None) -> str:
        """Returns the token, which cannot be had again."""
        secret = f"sluice_{secrets.token_urlsafe(32)}"
        expires_at = timezone.now() + timedelta(days=days) if days else None
        cls.objects.create(user=user, name=name, digest=_hash(secret), expires_at=expires_at)
        return secret

    @classmethod
    def find(cls, secret: str) -> "ApiToken | None":
        return cls.objects.select_related("user").filter(digest=_hash(secret)).first()

    @property
    def problem(self) -> str:
        """Why it no longer works, or nothing."""
        if self.revoked_at:
            return str(_("The token has been revoked."))
        if self.expires_at and self.expires_at <= timezone.now():
            return str(_("The token has expired."))
        return "" if self.user.is_active else str(_("The token's user is not active."))

    @property
    def is_revocable(self) -> bool:
        """An inactive user's token is, since it works again once they are active."""
        return not self.revoked_at and not (self.expires_at and self.expires_at <= timezone.now())

    def note_use(self, now: datetime) -> None:
        if not self.used_at or now - self.used_at >= NOTE_USE_EVERY:
            ApiToken.objects.filter(pk=self.pk).update(used_at=now)

    def revoke(self) -> None:
        ApiToken.objects.filter(pk=self.pk, revoked_at=None).update(revoked_at=timezone.now())


class Submission(models.Model):
    """A form that was posted: see `config.admin.base.once`."""

    digest = models.CharField(max_length=64, unique=True)
    sent_at = models.DateTimeField(default=timezone.now, db_index=True)
    # Empty while it is being handled.
    leads_to = models.TextField(blank=True)

    def __str__(self) -> str:
        return self.digest
