"""How encryption keys travel: the home's own go with a backup, and those from the environment never do."""

import hashlib
from contextlib import suppress

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.conf import settings

from processors import keyring


def of_home() -> list[str]:
    return [] if settings.SLUICE_ENCRYPTION_KEYS else keyring.current()


def fingerprints() -> list[str]:
    """They tell the keys in use apart without giving one away: the start of each one's SHA-256."""
    return [hashlib.sha256(key.encode()).hexdigest()[:8] for key in keyring.current()]


def adopt(carried: list[str]) -> int:
    """Make the restored secrets readable here, and return how many are not. No key is ever dropped."""
    if carried and not settings.SLUICE_ENCRYPTION_KEYS:
        keyring.store([*carried, *of_home()])
    here, unreadable = _ciphers(keyring.current()), 0
    for each in keyring.sealed():
        if each.value.startswith(keyring.LOST) or _opens(here, each.value):
            continue
        if here and _opens(_ciphers(carried), each.value):
            # The environment's keys hide the home's, so the secret moves to them.
            each.replace(MultiFernet([*here, *_ciphers(carried)]).rotate(each.value).decode())
        else:
            unreadable += 1
    return unreadable


def _ciphers(texts: list[str]) -> list[Fernet]:
    ciphers = []
    for key in texts:
        with suppress(ValueError):
            ciphers.append(Fernet(key))
    return ciphers


def _opens(ciphers: list[Fernet], sealed: str) -> bool:
    with suppress(InvalidToken):
        return bool(ciphers and MultiFernet(ciphers).decrypt(sealed))
    return False
