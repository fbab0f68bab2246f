"""Secrets at rest, and out of messages."""

import json
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.conf import settings
from django.utils.translation import gettext as _

from processors.failures import Broken

SHORTEST_REDACTED = 4


def _cipher() -> MultiFernet:
    try:
        return MultiFernet([Fernet(key.strip()) for key in settings.SLUICE_ENCRYPTION_KEYS])
    except ValueError:
        raise Broken(_("SLUICE_ENCRYPTION_KEYS must hold Fernet keys, separated by commas.")) from None


def seal(values: dict[str, str]) -> str:
    return _cipher().encrypt(json.dumps(values).encode()).decode() if values else ""


def unseal(sealed: str) -> dict[str, str]:
    if not sealed:
        return {}
    try:
        return dict(json.loads(_cipher().decrypt(sealed)))
    except InvalidToken:
        raise Broken(
            _(
                "Stored secrets were encrypted with another key. "
                "Put that key back into SLUICE_ENCRYPTION_KEYS, or enter the secrets again."
            )
        ) from None


def redact(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= SHORTEST_REDACTED:
            for spelling in (secret, quote(secret, safe=""), quote_plus(secret), json.dumps(secret)[1:-1]):
                text = text.replace(spelling, "***")
    return text
