"""The second step of signing in: a code from an authenticator app, or a recovery code.

A session that has passed it holds the id of the authenticator, so setting up an app shuts out the person's other
sessions until they give a code too.
"""

import hashlib
import math
import re
from base64 import b32encode
from urllib.parse import quote, urlencode, urlsplit

from django.conf import settings
from django.contrib.auth import SESSION_KEY
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.db import transaction
from django.http import HttpRequest
from django.utils import timezone
from django.utils.crypto import get_random_string
from django.utils.translation import gettext as _
from django_otp.oath import TOTP

from config.people.models import Authenticator, SignInRules
from processors import secrets
from processors.failures import Broken

PASSED = "authenticator"
RECOVERY_CODES = 10
# Without the letters and digits that look alike.
RECOVERY_LETTERS = "abcdefghjkmnpqrstuvwxyz23456789"


def is_required() -> bool:
    return SignInRules.objects.filter(two_steps_required=True).exists()


def require(required: bool) -> None:
    SignInRules.objects.update_or_create(pk=1, defaults={"two_steps_required": required})


def is_owed(request: HttpRequest) -> bool:
    """Whether the signed-in person has yet to give a code, or to set up an app."""
    found = Authenticator.objects.filter(user_id=request.user.pk or 0).values_list("pk", flat=True).first()
    return request.session.get(PASSED) != found if found else is_required()


def as_typed(key: str) -> str:
    """A hexadecimal key, as apps take it."""
    return b32encode(bytes.fromhex(key)).decode()


def address(user: User, key: str) -> str:
    """What the QR code holds. The host tells one installation from another in the app."""
    label = f"Sluice:{user.get_username()}@{urlsplit(settings.SLUICE_URL).hostname}"
    return f"otpauth://totp/{quote(label, safe=':@')}?{urlencode({'secret': as_typed(key), 'issuer': 'Sluice'})}"


def set_up(user: User, key: str, code: str) -> Authenticator | None:
    """Nothing is stored unless the code shows that the app has the key. An app that is set up is never replaced."""
    step = _step_of(key, _tidy(code), after=-1)
    if step is None:
        return None
    fields = {"sealed_key": secrets.seal({"key": key}), "last_step": step}
    authenticator, is_new = Authenticator.objects.get_or_create(user=user, defaults=fields)
    return authenticator if is_new else None


def new_recovery_codes(user: User) -> list[str]:
    """They replace the earlier ones, and cannot be had again."""
    codes = ["-".join(get_random_string(4, RECOVERY_LETTERS) for _part in range(4)) for _code in range(RECOVERY_CODES)]
    Authenticator.objects.filter(user=user).update(recovery=[_hash(_tidy(code)) for code in codes])
    return codes


@transaction.atomic
def spend(user: User, code: str) -> str:
    """Use up a code of either kind. Returns why it is refused, or nothing."""
    authenticator = Authenticator.objects.select_for_update().filter(user=user).first()
    if authenticator is None:
        return _("Two-step sign-in is off.")
    may_try, wait = authenticator.verify_is_allowed()
    if not may_try:
        seconds = math.ceil((wait["locked_until"] - timezone.now()).total_seconds())
        return _("After a wrong code there is a pause. Try again in %(seconds)s s.") % {"seconds": seconds}
    problem = _take(authenticator, _tidy(code))
    # Both save the authenticator.
    if problem:
        authenticator.throttle_increment()
    else:
        authenticator.throttle_reset()
    return problem


@transaction.atomic
def remove_lost(user: User) -> bool:
    """False if there was no app. The lost phone may still be signed in, so all of the person's sessions end."""
    removed, _by_model = Authenticator.objects.filter(user=user).delete()
    if removed:
        for session in Session.objects.filter(expire_date__gt=timezone.now()):
            if session.get_decoded().get(SESSION_KEY) == str(user.pk):
                session.delete()
    return bool(removed)


def _take(authenticator: Authenticator, code: str) -> str:
    if _hash(code) in authenticator.recovery:
        authenticator.recovery.remove(_hash(code))
        return ""
    try:
        key = secrets.unseal(authenticator.sealed_key)["key"]
    except Broken:
        return _("Sluice can no longer read your app's key. Enter a recovery code, or ask an administrator.")
    step = _step_of(key, code, after=authenticator.last_step)
    if step is None:
        return _("This code is wrong, or has been used. Enter the next one that the app shows.")
    authenticator.last_step = step
    return ""


def _step_of(key: str, code: str, after: int) -> int | None:
    """The half-minute whose code this is. A phone's clock may be one off."""
    totp = TOTP(bytes.fromhex(key))
    totp.time = timezone.now().timestamp()
    is_right = re.fullmatch("[0-9]{6}", code) and totp.verify(int(code), tolerance=1, min_t=after + 1)
    return totp.t() if is_right else None


def _tidy(code: str) -> str:
    return re.sub(r"[\s-]", "", code).lower()


def _hash(code: str) -> str:
    # A recovery code is random and long, so it needs no slow hash as a password does.
    return hashlib.sha256(code.encode(errors="replace")).hexdigest()
