import base64
import re
import smtplib
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django import forms
from django.core.mail.backends.smtp import EmailBackend
from django.core.mail.message import EmailMessage, sanitize_address
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from processors import secrets
from processors.failures import Broken, CredentialsRefused, Failure, Invalid, RateLimited, Unavailable
from processors.fields import SecretField
from processors.net import deadlines, long_calls, network, routes
from processors.services import xoauth2
from processors.services.forms import port_field
from processors.services.mail_account import MailAccount, MailAccountForm

# Gmail's daily quota. It comes back by degrees, over the next 24 hours.
QUOTA_SPENT = "5.4.5"
QUOTA_PAUSE = 3600


class SmtpForm(MailAccountForm):
    host = forms.CharField(label=_("Host"))
    port = port_field(587)
    security = forms.ChoiceField(
        label=_("Encryption"),
        initial="starttls",
        choices=[("starttls", "STARTTLS"), ("tls", "TLS"), ("none", _("None"))],
    )
    username = forms.CharField(label=_("User name"), required=False)
    password = SecretField(label=_("Password"), required=False)
    sender = forms.CharField(label=_("From"), required=False, help_text=_("DEFAULT_FROM_EMAIL if empty."))


class _Plain(smtplib.SMTP):
    def _get_socket(self, host: str, port: int, timeout: float) -> socket.socket:
        return network.connect(host, port, timeout)

    def getreply(self) -> tuple[int, bytes]:
        # The socket's timeout starts anew with each byte, so a reply that drips would hold the worker for ever.
        with deadlines.after(self.timeout, lambda: deadlines.shut(self.sock)):
            return super().getreply()


class _Encrypted(smtplib.SMTP_SSL, _Plain):
    pass


class AccountBackend(EmailBackend):
    """Django's backend, which signs in by OAuth2 if its `account` does."""

    account: MailAccount

    def open(self) -> bool | None:
        if self.connection or not self.account.uses_oauth:
            return super().open()
        # With no password, Django connects and leaves signing in to us.
        self.password = ""
        return self.account.with_token(self._open_with)

    def _open_with(self, token: str) -> bool:
        try:
            super().open()
            connection: Any = self.connection
            _sign_in(connection, xoauth2.Exchange(self.username or "", token))
        except BaseException:
            with suppress(OSError):
                self.close()
            raise
        return True


def _sign_in(server: smtplib.SMTP, exchange: xoauth2.Exchange) -> None:
    server.ehlo_or_helo_if_needed()
    if "XOAUTH2" not in server.esmtp_features.get("auth", "").upper().split():
        raise xoauth2.not_offered()
    # The token gets a line of its own: Microsoft's are longer than a command may be.
    code, text = server.docmd("AUTH", "XOAUTH2")
    for _turn in range(2):
        if code == 334:
            code, text = server.docmd(base64.b64encode(exchange.answer(_decoded(text))).decode())
    if code != 235:
        message = f"SMTP {code}: {exchange.explain(text.decode(errors='replace'))}"
        raise (xoauth2.TokenRefused if code >= 500 else Unavailable)(message)


def _decoded(challenge: bytes) -> bytes:
    try:
        return base64.b64decode(challenge, validate=True)
    except ValueError:
        return challenge


class _CheckedBackend(AccountBackend):
    ca_certificate = ""

    @property
    def ssl_context(self) -> ssl.SSLContext:
        return routes.tls_context(self.ca_certificate)

    @property
    def connection_class(self) -> Any:
        return _Encrypted if self.use_ssl else _Plain


class Smtp(MailAccount):
    name = "smtp"
    title = _("Mail server")
    help = _("An SMTP server for steps that send mail, in place of the one in EMAIL_URL.")
    form = SmtpForm

    def backend(self) -> EmailBackend:
        config = self.config
        backend = _CheckedBackend(
            config["host"],
            config["port"],
            config["username"],
            config["password"],
            use_tls=config["security"] == "starttls",
            use_ssl=config["security"] == "tls",
            timeout=int(self.route.timeout),
        )
        backend.account = self
        backend.ca_certificate = self.route.ca_certificate
        return backend

    def test(self) -> str:
        with session(self.backend()):
            return gettext("The mail server let us in.")


@contextmanager
def session(backend: EmailBackend) -> Iterator[smtplib.SMTP]:
    """A signed-in connection. Whatever goes wrong in it is raised as a Failure."""
    try:
        backend.open()
        connection: Any = backend.connection
        connection.ehlo_or_helo_if_needed()
        with long_calls.noted(backend.timeout or 0):
            yield connection
    except smtplib.SMTPAuthenticationError as error:
        failure = refusal(error.smtp_code, error.smtp_error)
        message = secrets.redact(failure.message, [backend.password or ""])
        raise (CredentialsRefused if error.smtp_code >= 500 else Unavailable)(message) from None
    except smtplib.SMTPNotSupportedError as error:
        raise Broken(error) from None
    except smtplib.SMTPDataError as error:
        raise refusal(error.smtp_code, error.smtp_error) from None
    except OSError as error:
        raise Unavailable(gettext("The mail server did not answer: %(cause)s") % {"cause": error}) from None
    finally:
        # By now the mail has been taken or not; a failed QUIT changes nothing.
        with suppress(OSError):
            backend.close()


def deliver(backend: EmailBackend, message: EmailMessage) -> None:
    """Step by step, since `sendmail` hides how far it got, and sends to some when others are refused."""
    try:
        sender = sanitize_address(message.from_email, "utf-8")
    except ValueError as error:
        raise Broken(error) from None
    content = re.sub(rb"\r\n|\r|\n", b"\r\n", message.message().as_bytes())
    with session(backend) as server:
        code, text = server.mail(sender)
        if code != 250:
            failure = refusal(code, text)
            # A refused sender is no fault of this record's.
            raise Broken(failure.message) if isinstance(failure, Invalid) else failure
        _name_recipients(server, message.recipients())
        try:
            code, text = server.data(content)
        except smtplib.SMTPServerDisconnected:
            raise Unavailable(gettext("The connection was dropped before the reply came."), uncertain=True) from None
        if code < 200:
            raise Unavailable(gettext("The reply was garbled."), uncertain=True)
        if code != 250:
            raise refusal(code, text)


def _name_recipients(server: smtplib.SMTP, addresses: list[str]) -> None:
    """If one is refused, the mail goes to nobody. So it can be corrected and sent again with no second copy."""
    for address in addresses:
        code, text = server.rcpt(sanitize_address(address, "utf-8"))
        if code not in (250, 251):
            failure = refusal(code, text)
            message = gettext("The server refused %(address)s, so the mail went to nobody. %(reply)s")
            raise type(failure)(
                message % {"address": address, "reply": failure.message}, retry_after=failure.retry_after
            )


def refusal(code: int, text: bytes | str) -> Failure:
    said = text.decode(errors="replace") if isinstance(text, bytes) else text
    message = f"SMTP {code}: {said}"
    if said.startswith(f"{QUOTA_SPENT} "):
        return RateLimited(message, retry_after=QUOTA_PAUSE)
    if code in (530, 535):
        return CredentialsRefused(message)
    return Invalid(message) if code >= 500 else Unavailable(message)
