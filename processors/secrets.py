"""Secrets at rest, and out of messages."""

import json
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

from cryptography.fernet import InvalidToken
from django.utils.translation import gettext as _

from processors import keyring
from processors.failures import Broken

SHORTEST_REDACTED = 4


def seal(values: dict[str, str]) -> str:
    if not values:
        return ""
    keyring.make_first()
    return keyring.cipher().encrypt(json.dumps(values).encode()).decode()


def unseal(sealed: str) -> dict[str, str]:
    if not sealed:
        return {}
    try:
        return dict(json.loads(keyring.cipher().decrypt(sealed.removeprefix(keyring.LOST))))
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
