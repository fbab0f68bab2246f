"""Why a record, or a whole processor, could not be handled."""

from datetime import datetime
from typing import Any

from django.db import models
from django.utils.translation import gettext_lazy as _

from storage.text import storable

LONGEST_MESSAGE = 600


class FailureClass(models.TextChoices):
    UNAVAILABLE = "unavailable", _("Service unavailable")
    RATE_LIMITED = "rate_limited", _("Rate limited")
    INVALID = "invalid", _("Invalid data")
    LOGIC = "logic", _("Wrong result")
    UNKNOWN = "unknown", _("Outcome unknown")
    INTERNAL = "internal", _("Internal error")
    CREDENTIALS = "credentials", _("Credentials refused")
    BROKEN = "broken", _("Cannot work")


PASSING = (FailureClass.UNAVAILABLE, FailureClass.RATE_LIMITED)


class Failure(Exception):
    """Raise a subclass from a kind. The message is shown to people, so it names the cause and no secret.

    `uncertain`: the receiver may have acted on the call all the same.
    `retry_after`: the seconds that the service asked for.
    `tokens`: what the failed call cost.
    `called`: False when the engine gave this failure without asking the service.
    """

    cls: FailureClass
    # The call very likely did not happen, as with a 502. A blind send takes that risk; an upsert need not.
    faint_doubt = False

    def __init__(
        self,
        message: object,
        *,
        uncertain: bool = False,
        retry_after: float | None = None,
        tokens: int = 0,
        called: bool = True,
    ) -> None:
        self.message = storable(str(message)[:LONGEST_MESSAGE])
        self.uncertain = uncertain
        self.retry_after = retry_after
        self.tokens = tokens
        self.called = called
        super().__init__(self.message)

    def attached(self, data: dict[str, Any], step: str) -> dict[str, Any]:
        """`data` as it goes down a failure link."""
        return {**data, "error": {"failure": str(self.cls), "message": self.message, "step": step}}


class Unavailable(Failure):
    cls = FailureClass.UNAVAILABLE


class RateLimited(Failure):
    cls = FailureClass.RATE_LIMITED


class Invalid(Failure):
    cls = FailureClass.INVALID


class Missing(Invalid):
    """The record lacks `fields`, each of which is a name or a path."""

    def __init__(self, message: object, *fields: str) -> None:
        super().__init__(message)
        self.fields = fields


class NotFound(Invalid):
    """The receiver has nothing under that address or id."""


class Conflict(Invalid):
    """A 409. A receiver that drops repeats also answers so while it is still busy with the first try."""


class WrongResult(Failure):
    cls = FailureClass.LOGIC


class Unknown(Failure):
    cls = FailureClass.UNKNOWN


class Internal(Failure):
    cls = FailureClass.INTERNAL


class CredentialsRefused(Failure):
    """Fails the run; its packets keep waiting."""

    cls = FailureClass.CREDENTIALS


class Broken(Failure):
    """The processor itself cannot work: wrong settings, a refused address, an unreadable source."""

    cls = FailureClass.BROKEN


class Postponed(Exception):
    """From an upsert that wrote nothing, since another write may still land. The record waits, and spends no retry."""

    def __init__(self, until: datetime) -> None:
        super().__init__(until)
        self.until = until


def unclear_reply() -> Unavailable:
    return Unavailable(_("The service's reply is not in the form that it documents."), uncertain=True)
