"""The encryption keys: where they are kept, when one may be made, and what depends on them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.apps import apps as installed
from django.apps.registry import Apps
from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from processors.failures import Broken
from storage import private

# Marks a value whose key a person has given up on. It still opens if that key turns up.
LOST = "lost:"
# Nobody has to enter these again: access tokens are asked for anew, and the others only serve earlier versions.
_DISPENSABLE = ("sealed_tokens", "sealed_keys")


class Sealed(NamedTuple):
    rows: QuerySet[Any]
    column: str
    value: str

    def replace(self, value: str) -> bool:
        """False if somebody has changed it meanwhile."""
        with transaction.atomic():
            return bool(self.rows.filter(**{self.column: self.value}).update(**{self.column: value}))


def path() -> Path:
    return settings.SLUICE_HOME / "encryption.key"


def current() -> list[str]:
    """Newest first. The file is read each time, so that running processes follow a rotation."""
    if settings.SLUICE_ENCRYPTION_KEYS:
        return list(settings.SLUICE_ENCRYPTION_KEYS)
    try:
        return path().read_text(errors="replace").replace(",", " ").split()
    except FileNotFoundError:
        return []
    except OSError as error:
        raise Broken(f"{path()}: {error.strerror}.") from None


def cipher() -> MultiFernet:
    known = current()
    if not known:
        raise Broken(
            _(
                "The key to the stored secrets is missing. Put %(path)s back, or set SLUICE_ENCRYPTION_KEYS. "
                "If it is lost for good, run `rotate_keys --accept-loss`."
            )
            % {"path": path()}
        )
    try:
        return MultiFernet([Fernet(key.strip()) for key in known])
    except ValueError:
        raise Broken(_("%(place)s must hold Fernet keys, separated by commas.") % {"place": place()}) from None


def place() -> str:
    return "SLUICE_ENCRYPTION_KEYS" if settings.SLUICE_ENCRYPTION_KEYS else str(path())


def make_first(apps: Apps = installed) -> None:
    """Never while something is sealed: a new key would hide that the real one has gone."""
    if not current() and not any(sealed(apps)):
        private.stored_key(path(), _generate)


def store(keys: list[str]) -> None:
    with private.replacing(path()) as draft:
        draft.write(",".join(dict.fromkeys(keys)).encode() + b"\n")


def _generate() -> str:
    return Fernet.generate_key().decode()


def sealed(apps: Apps = installed) -> Iterator[Sealed]:
    """Every value in a column named `sealed_...`, of any model. A migration passes its own `apps`."""
    for model in apps.get_models():
        for column in (field.name for field in model._meta.fields if field.name.startswith("sealed_")):
            rows = model._base_manager.all()
            for pk, value in list(rows.exclude(**{column: ""}).values_list("pk", column)):
                yield Sealed(rows.filter(pk=pk), column, value)


def unreadable(apps: Apps = installed) -> list[Sealed]:
    values = list(sealed(apps))
    if not values and not current():
        return []
    opener, found = cipher(), []
    for each in values:
        try:
            opener.decrypt(each.value.removeprefix(LOST))
        except InvalidToken:
            found.append(each)
    return found


def verify(apps: Apps = installed) -> None:
    """Raises unless the keys open all that nobody has given up on."""
    if count := sum(not each.value.startswith(LOST) for each in unreadable(apps)):
        raise Broken(
            _(
                "Stored secrets (%(count)s) were encrypted with another key. Put that key back into %(place)s. "
                "If it is lost for good, run `rotate_keys --accept-loss`."
            )
            % {"count": count, "place": place()}
        )


def rotate(*, accept_loss: bool = False) -> tuple[int, int]:
    """Seal everything with the first key. Returns how many values were sealed anew, and how many are lost."""
    if not accept_loss:
        verify()
    if not settings.SLUICE_ENCRYPTION_KEYS:
        earlier = current()
        if earlier:
            # Raises if the file holds anything but keys, before it is written over.
            cipher()
        # The earlier keys stay, for backups and for whatever is being sealed at this moment.
        store([_generate(), *earlier])
    opener, done, lost = cipher(), 0, 0
    for each in sealed():
        token = each.value.removeprefix(LOST)
        try:
            done += each.replace(opener.rotate(token).decode())
        except InvalidToken:
            lost += each.column not in _DISPENSABLE
            each.replace("" if each.column in _DISPENSABLE else LOST + token)
    return done, lost
