import imaplib
import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date
from email.utils import quote
from typing import Any

from django import forms
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from processors.failures import Broken, CredentialsRefused, Unavailable
from processors.fields import SecretField
from processors.files.base import MEGABYTE
from processors.net import deadlines, long_calls, network, routes
from processors.services import xoauth2
from processors.services.forms import port_field
from processors.services.mail_account import MailAccount, MailAccountForm

LARGEST_MAIL = 50 * MEGABYTE
# For one command, however slowly its answer comes. It has to fit the largest mail.
COMMAND_SECONDS = 120.0
# A search gives all its UIDs in one line, and imaplib's own limit on a line is reached at about 150,000 mails.
imaplib._MAXLINE = LARGEST_MAIL  # type: ignore[attr-defined]
_TEMPORARY = re.compile(r"\[(UNAVAILABLE|INUSE|LIMIT|SERVERBUG)\]")


class ImapForm(MailAccountForm):
    needs_password = True

    host = forms.CharField(label=_("Host"))
    port = port_field(993)
    security = forms.ChoiceField(
        label=_("Encryption"), initial="tls", choices=[("tls", "TLS"), ("starttls", "STARTTLS"), ("none", _("None"))]
    )
    username = forms.CharField(label=_("User name"))
    password = SecretField(
        label=_("Password"), required=False, help_text=_("Most providers want an app password here.")
    )


class _Client(imaplib.IMAP4):
    def __init__(self, host: str, port: int, *, encrypted: bool, route: routes.Route) -> None:
        self.encrypted, self.route = encrypted, route
        super().__init__(host, port, route.timeout)

    def _create_socket(self, timeout: float) -> socket.socket:
        opened = network.connect(self.host, self.port, timeout)
        if not self.encrypted:
            return opened
        return routes.tls_context(self.route.ca_certificate).wrap_socket(opened, server_hostname=self.host)

    def _command_complete(self, name: str, tag: bytes) -> Any:
        with deadlines.after(self._command_seconds(), lambda: deadlines.shut(self.sock)):
            return super()._command_complete(name, tag)  # type: ignore[misc]

    def _command_seconds(self) -> float:
        is_long = self.route.timeout > long_calls.USUAL_SECONDS
        return max(COMMAND_SECONDS, self.route.timeout) if is_long else COMMAND_SECONDS


class Folder:
    """An open folder. It is opened read-only and fetched with PEEK, so no mail becomes seen."""

    def __init__(self, client: imaplib.IMAP4, name: str) -> None:
        from imapclient import imap_utf7

        self.client = client
        status, said = client.select(_quoted(imap_utf7.encode(name).decode()), readonly=True)
        if status != "OK":
            if _TEMPORARY.search(reply := _text(said[-1])):
                raise client.error(reply)
            raise Broken(gettext("The folder “%(name)s” cannot be opened: %(reply)s") % {"name": name, "reply": reply})
        self.validity = _text(client.response("UIDVALIDITY")[1][-1])

    def uids_after(self, last: int, since: date | None) -> list[int]:
        dated = ["SINCE", _imap_date(since)] if since else []
        found = " ".join(map(_text, self._ask("SEARCH", "UID", f"{last + 1}:*", *dated)))
        # `N:*` includes the last mail even when its UID is below N.
        return sorted(uid for uid in map(int, re.findall(r"\d+", found)) if uid > last)

    def fetch(self, uid: int, section: str = "") -> bytes | None:
        """A mail or its `HEADER`, cut one byte past LARGEST_MAIL. None if it has been deleted meanwhile."""
        parts = self._ask("FETCH", str(uid), f"(BODY.PEEK[{section}]<0.{LARGEST_MAIL + 1}>)")
        content = next((part[1] for part in parts if isinstance(part, tuple)), None)
        if content is None and uid in self.uids_after(uid - 1, None):
            raise Unavailable(gettext("The mail server lists mail %(uid)d, but did not give it.") % {"uid": uid})
        return content

    def _ask(self, *command: str) -> list[Any]:
        status, parts = self.client.uid(*command)
        if status != "OK":
            raise self.client.error(_text(parts[-1]))
        return list(parts)


class Imap(MailAccount):
    name = "imap"
    title = _("Mailbox (IMAP)")
    help = _("A mail account to read. Nothing in it is changed.")
    form = ImapForm

    @contextmanager
    def folder(self, name: str) -> Iterator[Folder]:
        """Whatever goes wrong with the server inside is raised as a Failure."""
        client = None
        self.before_call()
        try:
            client = self.with_token(self._open) if self.uses_oauth else self._open()
            yield Folder(client, name)
            with suppress(OSError, imaplib.IMAP4.error):
                client.logout()
        except ssl.SSLCertVerificationError as error:
            message = gettext("The mail server's certificate is not trusted: %(cause)s")
            raise Broken(message % {"cause": error.verify_message}) from None
        except (OSError, UnicodeError, imaplib.IMAP4.error) as error:
            message = gettext("The mail server did not answer: %(cause)s")
            raise Unavailable(message % {"cause": self.redact(str(error))}) from None
        finally:
            if client:
                with suppress(OSError):
                    client.shutdown()

    def _open(self, token: str = "") -> imaplib.IMAP4:
        config = self.config
        client = _Client(config["host"], config["port"], encrypted=config["security"] == "tls", route=self.route)
        try:
            if config["security"] == "starttls":
                client.starttls(routes.tls_context(self.route.ca_certificate))
            if self.uses_oauth:
                self._sign_in_by_token(client, token)
            else:
                self._sign_in(client)
        except BaseException:
            with suppress(OSError):
                client.shutdown()
            raise
        return client

    def _sign_in_by_token(self, client: imaplib.IMAP4, token: str) -> None:
        if "AUTH=XOAUTH2" not in client.capabilities:
            raise xoauth2.not_offered()
        exchange = xoauth2.Exchange(self.config["username"], token)
        try:
            client.authenticate("XOAUTH2", exchange.answer)
        except imaplib.IMAP4.error as error:
            said = exchange.explain(_text(error.args[0]))
            if isinstance(error, imaplib.IMAP4.abort) or _TEMPORARY.search(said):
                raise client.error(said) from None
            raise xoauth2.TokenRefused(f"IMAP: {self.redact(said)}") from None

    def _sign_in(self, client: imaplib.IMAP4) -> None:
        user, password = self.config["username"], self.config["password"]
        try:
            if re.fullmatch("[ -~]*", user + password):
                client.login(_quoted(user), password)
            else:
                client.authenticate("PLAIN", lambda _challenge: f"\0{user}\0{password}".encode())
        except imaplib.IMAP4.error as error:
            if isinstance(error, imaplib.IMAP4.abort) or _TEMPORARY.search(said := _text(error.args[0])):
                raise
            raise CredentialsRefused(f"IMAP: {self.redact(said)}") from None

    def test(self) -> str:
        with self.folder("INBOX"):
            return gettext("The mail server let us in.")


def _text(said: bytes | str | None) -> str:
    return said.decode(errors="replace") if isinstance(said, bytes) else said or ""


def _imap_date(day: date) -> str:
    # Not strftime, whose month names follow the locale.
    month = day.ctime().split()[1]
    return f"{day.day}-{month}-{day.year}"


def _quoted(text: str) -> str:
    return f'"{quote(text)}"'
