"""Uploaded files: stored in chunks, read once confirmed, and emptied as their last rows are stored."""

import io
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

from django.db.models import F
from django.utils import timezone
from django.utils.translation import gettext as _

from processors.contract import Page
from processors.files import reader
from processors.files.base import MEGABYTE, Options, Unreadable
from processors.models import Upload, UploadChunk
from processors.paths import Data
from storage.text import storable

CHUNK = MEGABYTE


def store(processor_id: int, name: str, stream: IO[bytes]) -> Upload:
    """Keep a seekable stream, unconfirmed. Each chunk is a write of its own, so webhooks get in between."""
    reader.check_size(stream)
    size = stream.seek(0, io.SEEK_END)
    upload = Upload.objects.create(processor_id=processor_id, name=" ".join(storable(name).split())[:200], size=size)
    stream.seek(0)
    for number, content in enumerate(iter(partial(stream.read, CHUNK), b"")):
        UploadChunk.objects.create(upload=upload, number=number, content=content)
    return upload


def confirm(upload: Upload) -> None:
    Upload.objects.filter(pk=upload.pk, confirmed_at=None).update(confirmed_at=timezone.now())


def waiting(processor_id: int) -> list[Upload]:
    confirmed = Upload.objects.filter(processor_id=processor_id, confirmed_at__isnull=False, read_at=None)
    return list(confirmed.order_by("confirmed_at", "id"))


def unit_of(upload: Upload) -> str:
    return f"upload:{upload.pk}"


def open_upload(upload: Upload) -> IO[bytes]:
    return io.BufferedReader(_Chunks(upload))


class _Chunks(io.RawIOBase):
    """Holds one chunk at a time."""

    def __init__(self, upload: Upload) -> None:
        self.upload = upload
        self.offset = 0
        self.number, self.content = -1, b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        offset += (0, self.offset, self.upload.size)[whence]
        if offset < 0:
            raise OSError(_("The file is cut off."))
        self.offset = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        if self.offset >= self.upload.size:
            return 0
        number, start = divmod(self.offset, CHUNK)
        if number != self.number:
            if not (chunk := self.upload.chunks.filter(number=number).first()):
                raise Unreadable(_("The upload was interrupted or discarded. Upload the file again."))
            self.number, self.content = number, bytes(chunk.content)
        part = self.content[start : start + len(buffer)]
        buffer[: len(part)] = part
        self.offset += len(part)
        return len(part)


def pages(upload: Upload, options: Options, position: Data, size: int) -> Iterator[Page]:
    """The upload's unread rows. It keeps its own cursor, so the source's `position` stays as it is."""
    unit = unit_of(upload)
    try:
        with open_upload(upload) as stream:
            layout = upload.reading.get("layout") or reader.survey(stream, options, upload.name)
            for arrivals, cursor in reader.pages(stream, upload.name, layout, upload.reading.get("cursor"), size):
                if cursor is None:
                    yield Page(
                        arrivals, position, ends=unit, on_stored=partial(_note_progress, upload, len(arrivals), {})
                    )
                else:
                    note = partial(_note_progress, upload, len(arrivals), {"layout": layout, "cursor": cursor})
                    yield Page(arrivals, position, unit=unit, on_stored=note)
    except Unreadable as error:
        # The settings have changed since the preview, so it goes back to the person.
        def hand_back(run_id: int, duplicates: int) -> None:
            Upload.objects.filter(pk=upload.pk).update(confirmed_at=None, run_id=run_id)

        yield Page([], position, problem=f"{upload.name}: {error}", on_stored=hand_back)


def _note_progress(upload: Upload, rows: int, reading: Data, run_id: int, duplicates: int) -> None:
    """`reading` is empty after the last page."""
    Upload.objects.filter(pk=upload.pk).update(
        reading=reading,
        run_id=run_id,
        rows=F("rows") + rows,
        duplicates=F("duplicates") + duplicates,
        read_at=None if reading else timezone.now(),
    )
    if not reading:
        upload.chunks.all().delete()
