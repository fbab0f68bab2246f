import io
import logging
import time
from collections.abc import Iterator
from datetime import date
from fnmatch import fnmatchcase
from itertools import chain, islice
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from processors import kept_files
from processors.contract import Arrival, Context, Page, PollingSource
from processors.failures import Invalid
from processors.fields import ConnectionField
from processors.files import reader
from processors.files.base import MEGABYTE, Unreadable, shown
from processors.files.forms import ReaderForm, options
from processors.net import released_mail
from processors.net.mail_keys import MailKeys
from processors.net.received_mail import Letter
from processors.paths import Data
from processors.services import imap
from processors.sources import SourceForm
from storage.text import digest

logger = logging.getLogger(__name__)
# How many mails a rescan recognises. Older ones are left to their records' keys.
REMEMBERED = 10_000
# Each page stores the position with all its marks, so mails share a page. It is full at any of these.
MAILS_A_PAGE = 100
BYTES_A_PAGE = 5 * MEGABYTE
SECONDS_A_PAGE = 5.0
# Files that people want from a mailbox, and that have no rows to read.
WITHOUT_ROWS = (".pdf", ".doc", ".docx", ".rtf", ".jpg", ".jpeg", ".png", ".tif", ".tiff", ".zip", ".rar", ".7z")


class MailboxForm(ReaderForm, SourceForm):
    field_order = ["connection", "folder", "attachments", "keep_files", "since"]

    connection = ConnectionField("imap")
    folder = forms.CharField(label=_("Folder"), initial="INBOX")
    attachments = forms.CharField(
        label=_("Attachments"),
        required=False,
        help_text=_("A name pattern, such as *.xlsx: their rows become the records. If empty, each mail is a record."),
    )
    keep_files = forms.BooleanField(
        label=_("Keep files"),
        required=False,
        help_text=_("Attachments of up to 25 MB are stored, so that later steps can send them."),
    )
    since = forms.CharField(
        label=_("Since"), required=False, help_text=_("A date such as 2027-03-01. Mail received before it is left.")
    )

    def clean_since(self) -> str:
        since = self.cleaned_data["since"]
        try:
            return date.fromisoformat(since).isoformat() if since else ""
        except ValueError:
            raise ValidationError(_("Enter a date such as 2027-03-01.")) from None


class _WholeMails:
    """Mails that wait to go into one page."""

    def __init__(self, position: Data) -> None:
        self.position, self.uid = position, position["uid"]
        self.arrivals: list[Arrival] = []
        self.marks: list[str] = []
        self.keys = MailKeys(position.get("ids", []))
        self.bytes = 0
        self.deadline = time.monotonic() + SECONDS_A_PAGE

    def add(self, letter: Letter, arrivals: list[Arrival]) -> None:
        self.arrivals += arrivals
        self.marks.append(letter.mark)
        self.bytes += len(letter.content)

    def is_full(self, size: int) -> bool:
        many = len(self.arrivals) >= size or len(self.marks) >= MAILS_A_PAGE
        return many or self.bytes >= BYTES_A_PAGE or time.monotonic() >= self.deadline

    def pages(self) -> Iterator[Page]:
        """One, or none if no mail has been looked at."""
        if self.uid != self.position["uid"]:
            self.position = _finished(self.position, self.uid, self.marks) | {"ids": self.keys.as_stored(REMEMBERED)}
            yield Page(self.arrivals, self.position, warning=_problems(self.arrivals))


class Mailbox(PollingSource):
    name = "mailbox"
    title = _("Mailbox")
    help = _(
        "Reads new mail, and leaves it unread. A mail's fields are from, from_name, subject, date, text and "
        "attachments. Or it reads the rows of attached files."
    )
    form = MailboxForm
    summary_fields = ("connection", "folder")
    context: Context[imap.Imap]

    @classmethod
    def settings_warnings(cls, config: dict[str, Any]) -> list[str]:
        # A run would use the mails up, and queue each file with no way to send it on.
        if not config.get("attachments", "").casefold().rstrip("*").endswith(WITHOUT_ROWS):
            return []
        said = gettext(
            "Files such as %(pattern)s have no rows to read. To send them on whole, leave the attachments' pattern "
            "empty, tick “Keep files”, and split the list attachments in the next step."
        )
        return [said % {"pattern": config["attachments"]}]

    def read(self, position: Data, size: int) -> Iterator[Page]:
        """The position has the last `uid`, finished mails' `marks` and `ids`, and a half-read one's `taken`."""
        service, config = self.context.service, self.config
        with service.folder(config["folder"]) as folder:
            numbering = digest(service.config["host"], service.config["username"], config["folder"], folder.validity)
            renumbered = position.get("numbering") != numbering
            if renumbered:
                remembered = {name: position.get(name, []) for name in ("marks", "ids")}
                position = {"numbering": numbering, "uid": 0, "rescan_to": 0, **remembered}
            since = date.fromisoformat(config["since"]) if config["since"] else None
            uids = folder.uids_after(position["uid"], since)
            if renumbered and position["marks"] and uids:
                position = {**position, "rescan_to": uids[-1]}
                yield Page([], position, warning=gettext("The folder was renumbered. Mail already read is skipped."))
            yield from self._read_mails(folder, uids, position, size)

    def _read_mails(self, folder: imap.Folder, uids: list[int], position: Data, size: int) -> Iterator[Page]:
        known = set(position["marks"])
        waiting = _WholeMails(position)
        for uid in uids:
            try:
                was_read = uid <= position["rescan_to"] and Letter(folder.fetch(uid, "HEADER") or b"").mark in known
                content = None if was_read else folder.fetch(uid)
            except Exception:
                # The mails before this one are stored all the same.
                yield from waiting.pages()
                raise
            if content is not None:
                letter = Letter(content)
                arrivals = self._arrivals(letter, waiting.keys)
                first = list(islice(arrivals, 1))
                # A mail's rows get pages of their own, which Cancel treats as one unit.
                if first and self.config["attachments"]:
                    yield from waiting.pages()
                    for page in self._pages(letter, chain(first, arrivals), uid, waiting.position, size):
                        yield page
                    waiting = _WholeMails(page.position)
                    continue
                waiting.add(letter, first)
            waiting.uid = uid
            if waiting.is_full(size):
                yield from waiting.pages()
                waiting = _WholeMails(waiting.position)
        yield from waiting.pages()

    def _pages(self, letter: Letter, rows: Iterator[Arrival], uid: int, position: Data, size: int) -> Iterator[Page]:
        unit = _unit(position, uid)
        taken = position["taken"] if position.get("unit") == unit else 0
        arrivals = islice(rows, taken, None)
        batch = list(islice(arrivals, size))
        while ahead := list(islice(arrivals, size)):
            taken += len(batch)
            yield Page(batch, {**position, "unit": unit, "taken": taken}, unit=unit, warning=_problems(batch))
            batch = ahead
        yield Page(batch, _finished(position, uid, [letter.mark]), ends=unit, warning=_problems(batch))

    def _arrivals(self, letter: Letter, keys: MailKeys) -> Iterator[Arrival]:
        heading = letter.heading()
        pattern = self.config["attachments"].casefold()
        if len(letter.content) > imap.LARGEST_MAIL:
            problem = gettext("The mail is over %(limit)d MB.") % {"limit": imap.LARGEST_MAIL // MEGABYTE}
            yield Arrival(heading, letter.key, problem=problem)
            return
        try:
            files = letter.attachments()
            text = "" if pattern else letter.text()
        except Exception:
            # Anyone can send a mail, and none may hold up those behind it.
            logger.warning("Processor %s could not parse a mail.", self.context.processor_id, exc_info=True)
            yield Arrival(heading, letter.key, problem=gettext("The mail is malformed, and cannot be read."))
            return
        if not pattern:
            arrival = self._whole(letter, {**heading, "text": text}, files)
            arrival.key = keys.key_for(letter, files)
            yield arrival
            return
        wanted = [(number, file) for number, file in enumerate(files) if fnmatchcase(file.name.casefold(), pattern)]
        if letter.is_encrypted and not wanted:
            # It may well hold the file that is wanted.
            yield Arrival(heading, letter.key, problem=gettext("The mail is encrypted, and cannot be read."))
        for number, file in wanted:
            try:
                yield from self._rows(file, heading)
            except Unreadable as error:
                about = {**heading, "attachment": file.name}
                yield Arrival(about, f"{letter.key}/{number}", problem=f"{shown(file.name)}: {error}")

    def _whole(self, letter: Letter, fields: Data, files: list[kept_files.File]) -> Arrival:
        with_names = {**fields, "attachments": [file.name for file in files]}
        arrival = Arrival(with_names, letter.key)
        if letter.is_encrypted:
            arrival.problem = gettext("The mail is encrypted, and cannot be read.")
        if self.config["keep_files"]:
            values: list[Data | str] = []
            for file in files:
                try:
                    values.append(kept_files.keep(file.name, file.type, file.content))
                except Invalid as too_large:
                    values.append(file.name)
                    arrival.problem = too_large.message
            arrival.data = {**fields, "attachments": values}
        readings = [with_names, *released_mail.readings(letter.content)]
        arrival.earlier_readings = [each for each in readings if each != arrival.data]
        return arrival

    def _rows(self, file: kept_files.File, heading: Data) -> Iterator[Arrival]:
        meta = {"from": heading["from"], "subject": heading["subject"]}
        if self.config["keep_files"]:
            try:
                meta["attachment"] = kept_files.keep(file.name, file.type, file.content)
            except Invalid as too_large:
                raise Unreadable(too_large.message) from None
        stream = io.BytesIO(file.content)
        layout = reader.survey(stream, options(self.config), file.name)
        for arrival, _cursor in reader.read(stream, file.name, layout):
            arrival.meta |= meta
            yield arrival


def _unit(position: Data, uid: int) -> str:
    return f"{position['numbering']}:{uid}"


def _finished(position: Data, uid: int, new_marks: list[str]) -> Data:
    marks = [*position["marks"], *new_marks]
    # While a rescan lasts, the oldest marks are the ones about to be needed.
    marks = marks if uid <= position["rescan_to"] else marks[-REMEMBERED:]
    return {**position, "uid": uid, "marks": marks, "unit": ""}


def _problems(arrivals: list[Arrival]) -> str:
    """For the run log: the mails and files that could not be read, but not single rows."""
    return "\n".join(arrival.problem for arrival in arrivals if arrival.problem and not arrival.meta)
