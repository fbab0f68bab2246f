"""What the connections to a firm's own database share."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, tzinfo
from typing import Any

from django import forms
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from processors.databases.pool import Pool
from processors.databases.session import Session
from processors.failures import Broken, Failure, Invalid, Unavailable
from processors.fields import SecretField
from processors.services.base import Service, StoredConnection
from processors.services.forms import CallForm


class DatabaseForm(CallForm):
    field_order = ["host", "port", "database", "username", "password", "writes", "security", "ca_certificate"]

    host = forms.CharField(label=_("Host"))
    database = forms.CharField(label=_("Database"))
    username = forms.CharField(label=_("User name"), help_text=_("Best a user with no more rights than are needed."))
    password = SecretField(label=_("Password"), required=False)
    writes = forms.BooleanField(
        label=_("Steps may write"), required=False, help_text=_("Queries and look-ups only read, even so.")
    )
    security = forms.ChoiceField(
        label=_("Encryption"),
        initial="prefer",
        choices=[
            ("prefer", _("If the server offers it")),
            ("require", _("Required")),
            ("verify-full", _("Required, with a checked certificate")),
        ],
    )
    timeout = forms.IntegerField(label=_("Seconds a statement may take"), initial=30, min_value=1, max_value=600)

    def clean(self) -> dict[str, Any]:
        if self.cleaned_data.get("ca_certificate") and self.cleaned_data.get("security") != "verify-full":
            self.add_error("security", _("Only verify-full checks the server against the CA certificate."))
        return self.cleaned_data


class Database(Service):
    """What goes wrong in a session is raised as a Failure."""

    address_fields = ("host", "port", "security")

    def __init__(self, connection: StoredConnection) -> None:
        super().__init__(connection)
        self._pool = Pool()

    @property
    def dialect(self) -> type[Session]:
        """Imported here, and its driver with it."""
        raise NotImplementedError

    def check_writes(self) -> None:
        if not self.config["writes"]:
            problem = gettext("The connection “%(name)s” is read-only. Set `writes` on it to let steps write.")
            raise Broken(problem % {"name": self.connection.name})

    @contextmanager
    def reading(self, zone: tzinfo = UTC) -> Iterator[Session]:
        """In a read-only transaction."""
        with self._session(zone, writes=False) as session:
            yield session
            session.rollback()

    @contextmanager
    def writing(self, zone: tzinfo) -> Iterator[Session]:
        """In a transaction that is committed at the end."""
        self.check_writes()
        with self._session(zone, writes=True) as session:
            try:
                yield session
                session.commit()
            except session.errors as error:
                failure = self._failure(error)
                # The answer to a commit may be lost. After a timeout, this also makes the engine send smaller parts.
                failure.uncertain = isinstance(failure, Unavailable)
                raise failure from None

    @contextmanager
    def _session(self, zone: tzinfo, *, writes: bool) -> Iterator[Session]:
        self.before_call()
        session = self._pool.take((zone, writes)) or self._open(zone, writes=writes)
        is_sound = False
        try:
            try:
                session.begin()
                yield session
            except session.errors as error:
                raise self._failure(error) from None
            is_sound = True
        except Invalid:
            # The search for a refused row takes many transactions.
            is_sound = _rolled_back(session)
            raise
        finally:
            if is_sound:
                self._pool.put((zone, writes), session)
            else:
                session.close()

    def _open(self, zone: tzinfo, *, writes: bool) -> Session:
        dialect = self.dialect
        try:
            return dialect(self.config, zone, writes=writes)
        except OSError as error:
            raise Unavailable(gettext("Could not connect: %(cause)s.") % {"cause": error.strerror or error}) from None
        except dialect.errors as error:
            failure = self._failure(error)
            raise Broken(failure.message) if isinstance(failure, Invalid) else failure from None

    def _failure(self, error: Exception) -> Failure:
        failure = self.dialect.failure(error)
        return type(failure)(" ".join(self.redact(failure.message).split()))

    def test(self) -> str:
        # A session that is already open would prove nothing about signing in.
        self._pool.close_idle()
        with self.reading() as session:
            return gettext("%(server)s let us in.") % {"server": session.server}


def _rolled_back(session: Session) -> bool:
    try:
        session.rollback()
    except session.errors:
        return False
    return True
