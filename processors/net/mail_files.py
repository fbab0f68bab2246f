"""The files in a mail: those with no name too, and those inside the mails that it forwards."""

from collections.abc import Callable, Iterator
from typing import Any

from processors.kept_files import File
from storage.text import storable

# Each attached mail is parsed anew, so the depth bounds the work that one mail can cause.
DEEPEST = 5
# A fixed list, since the system's differs between hosts, and a name is a part of the record's content.
_ENDINGS = {
    "application/json": ".json",
    "application/pdf": ".pdf",
    "application/vnd.ms-excel": ".xls",
    "application/vnd.oasis.opendocument.spreadsheet": ".ods",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": ".xlsx",
    "application/xml": ".xml",
    "application/zip": ".zip",
    "image/jpeg": ".jpg",
    "image/png": ".png",
    "text/csv": ".csv",
    "text/plain": ".txt",
    "text/xml": ".xml",
}


def files_of(message: Any, parse: Callable[[bytes], Any], depth: int = 0) -> Iterator[File]:
    """`parse` opens a mail that is attached as a plain file."""
    for part in message.walk():
        if part.is_multipart() or not (part.get_filename() or _is_nameless_file(part)):
            continue
        content_type, content = part.get_content_type(), part.get_payload(decode=True)
        name = storable(part.get_filename() or _made_up_name(content_type, content))
        yield File(name, content_type, content)
        if name.casefold().endswith(".eml"):
            if depth == DEEPEST:
                raise ValueError("Mails are attached too deep inside one another.")
            yield from files_of(parse(content), parse, depth + 1)


def _is_nameless_file(part: Any) -> bool:
    if part.get_content_subtype().endswith(("-signature", "-encrypted")):
        return False
    if part.is_attachment() or part.get_content_type() == "text/csv":
        return True
    is_picture_in_text = part.get_content_maintype() == "image" and "content-id" in part
    return not is_picture_in_text and part.get_content_maintype() not in ("text", "multipart", "message")


def _made_up_name(content_type: str, content: bytes) -> str:
    # Senders that give no name often give no exact type either.
    ending = ".pdf" if content.startswith(b"%PDF-") else _ENDINGS.get(content_type, "")
    return f"attachment{ending}"
