"""Making sense of a received mail, however badly it was put together."""

import base64
import re
from contextlib import suppress
from email import message_from_bytes
from email.message import EmailMessage
from email.parser import BytesHeaderParser
from email.policy import EmailPolicy
from email.utils import parseaddr, parsedate_to_datetime
from functools import cached_property
from typing import Any

from processors import charsets
from processors.kept_files import File
from processors.net import mail_files, mail_text
from processors.paths import Data
from storage.text import digest, storable

_SMIME = ("application/pkcs7-mime", "application/x-pkcs7-mime")


class PythonLabels(EmailPolicy):
    def header_fetch_parse(self, name: str, value: str) -> Any:
        unfolded = re.sub(r"[\r\n]", "", value)
        return super().header_fetch_parse(name, charsets.with_real_labels(unfolded))


class BrowserLabels(PythonLabels):
    def header_fetch_parse(self, name: str, value: str) -> Any:
        return super().header_fetch_parse(name, charsets.with_browser_labels(value))


# Keys and marks are stored, so the way in which their headers are read must not change.
_FOR_IDENTITY = PythonLabels()


class Letter:
    policy: Any = BrowserLabels()

    def __init__(self, content: bytes) -> None:
        self.content = content
        self._headers = BytesHeaderParser().parsebytes(content)

    @cached_property
    def message(self) -> EmailMessage:
        return self._parsed(self.content)

    def _parsed(self, content: bytes) -> EmailMessage:
        message: EmailMessage = message_from_bytes(content, policy=self.policy)
        for part in message.walk():
            self.unwrap(part)
        return message

    def unwrap(self, part: Any) -> None:
        """Open a part that holds a mail in a form which the parser leaves closed. No signature is checked."""
        content_type = part.get_content_type()
        if content_type == "message/rfc822" and str(part["content-transfer-encoding"]).lower() == "base64":
            [unparsed] = part.get_payload()
            # Some senders say base64, and attach the mail as it is.
            if not unparsed.keys():
                part.set_payload([message_from_bytes(base64.b64decode(unparsed.get_payload()), policy=self.policy)])
        elif content_type in _SMIME and (signed := _signed_content(part.get_payload(decode=True))):
            part.replace_header("Content-Type", "multipart/mixed")
            part.set_payload([message_from_bytes(signed, policy=self.policy)])

    def header(self, name: str, policy: EmailPolicy | None = None) -> str:
        # Read as free text, since the parsers of addresses and ids raise on malformed ones.
        raw = next((value for key, value in self._headers.raw_items() if key.lower() == name), "")
        with suppress(ValueError):
            raw = str((self.policy if policy is None else policy).header_fetch_parse("subject", raw))
        return storable(raw).strip()

    @property
    def key(self) -> str:
        return self.header("message-id", _FOR_IDENTITY).strip("<>") or digest(self.content)

    @property
    def mark(self) -> str:
        """Tells a mail by its headers alone. Some senders repeat a Message-ID, or give none."""
        return digest(*(self.header(name, _FOR_IDENTITY) for name in ("message-id", "date", "from", "subject")))[:12]

    @property
    def is_encrypted(self) -> bool:
        return self.message.get_content_type() in ("multipart/encrypted", *_SMIME)

    def heading(self) -> Data:
        sender, sent = self.header("from"), ""
        with suppress(ValueError, OverflowError):
            sent = parsedate_to_datetime(self.header("date")).isoformat()
        # Once decoded, a name may hold commas and brackets that were never quoted.
        named = re.fullmatch(r"(.*)<([^<>]*)>", sender)
        name, address = (named[1].strip(' "'), named[2]) if named else parseaddr(sender)
        return {"from": address, "from_name": name, "subject": self.header("subject"), "date": sent}

    def text(self) -> str:
        return mail_text.text_of(self.message)

    def attachments(self) -> list[File]:
        """Those inside forwarded mails too."""
        return list(mail_files.files_of(self.message, self._parsed))


def _signed_content(smime: bytes) -> bytes | None:
    """Outlook puts a signed mail inside its signature."""
    from asn1crypto import cms

    with suppress(ValueError, TypeError):
        wrapper = cms.ContentInfo.load(smime)
        if wrapper["content_type"].native == "signed_data":
            return bytes(wrapper["content"]["encap_content_info"]["content"].native)
    return None
