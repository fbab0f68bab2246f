import hashlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO

from django import forms
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from processors.contract import Page, PollingSource
from processors.files import folder, reader, uploads
from processors.files.base import MEGABYTE, Empty, Unreadable, cause_of
from processors.files.forms import ReaderForm, options
from processors.paths import Data, fold
from processors.sources import SourceForm

# A file that ends in the middle of a row waits this long for a stalled upload to go on.
STALLED_SECONDS = 60


class FileForm(ReaderForm, SourceForm):
    path = forms.CharField(
        label=_("Path"),
        required=False,
        validators=[folder.validate_pattern],
        help_text=_("A file or a pattern in the files folder, such as leads/*.csv. If empty, only uploads are read."),
    )
    field_order = ["path"]


@dataclass
class Progress:
    """The source's position."""

    # The stamp and the content's hash of each file that was read to its end.
    done: dict[str, list[str]] = field(default_factory=dict)
    # The half-read file: name, stamp, hash, layout and cursor.
    reading: Data = field(default_factory=dict)
    # A round is one go through the folder. A file that it has tried waits for the next round.
    in_round: bool = False
    tried: list[str] = field(default_factory=list)
    # The column names of the latest header that was not all capitals.
    names: list[str] = field(default_factory=list)

    def position(self) -> Data:
        # The values inside are replaced and never changed, so a shallow copy is a snapshot.
        return {**vars(self), "done": dict(self.done), "tried": list(self.tried)}


class _StillWritten(Exception):
    pass


class File(PollingSource):
    name = "file"
    title = _("File")
    help = _("Reads CSV, TSV, XLSX, XLS, ODS, JSON, JSON Lines and XML files, uploaded or from the files folder.")
    form = FileForm
    summary_fields = ("path",)
    takes_uploads = True

    @classmethod
    def unread_units(cls, processor_id: int) -> list[str]:
        return [uploads.unit_of(upload) for upload in uploads.waiting(processor_id)]

    def read(self, position: Data, size: int) -> Iterator[Page]:
        waiting = uploads.waiting(self.context.processor_id) if self.context.processor_id else []
        if waiting and position.get("reading"):
            # A half-read file comes first. Its round stays open, so that none is taken twice in one pass.
            for page in self._folder(position, size):
                position = page.position = {**page.position, "in_round": True}
                yield page
        for upload in waiting:
            yield from uploads.pages(upload, options(self.config), position, size)
        yield from self._folder(position, size)

    def _folder(self, position: Data, size: int) -> Iterator[Page]:
        paths = folder.matches(self.config["path"]) if self.config["path"] else {}
        stamps = {name: folder.stamp(path) for name, path in paths.items()}
        progress = Progress(**position)
        if not progress.in_round and self.config["repeats"] == "always":
            progress.done = {}
        unread = _unread(progress, paths, stamps)
        folder.let_settle(paths[name] for name in unread)
        for name in unread:
            for page in self._pages(progress, name, paths[name], stamps[name], size):
                progress.in_round = bool(page.unit) or name != unread[-1]
                progress.tried = progress.tried if progress.in_round else []
                page.position = progress.position()
                yield page
        if not unread:
            progress.in_round, progress.tried = False, []
            if progress.position() != asdict(Progress(**position)):
                yield Page([], progress.position())

    def _pages(self, progress: Progress, name: str, path: Path, stamp: str, size: int) -> Iterator[Page]:
        """One file's pages, without their positions. `progress` is up to date at each."""
        page = Page([], {})
        try:
            with folder.open_file(path) as stream:
                yield from self._rows(progress, name, path, stamp, stream, size)
            return
        except (_StillWritten, Unreadable, OSError) as error:
            if isinstance(error, _StillWritten) or folder.stamp(path) != stamp:
                page.warning = gettext("%(name)s is still being written, and waits.") % {"name": name}
            elif isinstance(error, Empty):
                page.warning = f"{name}: {error}"
            else:
                page.problem = f"{name}: {cause_of(error)}"
        progress.reading = {}
        progress.tried.append(name)
        yield page

    def _rows(
        self, progress: Progress, name: str, path: Path, stamp: str, stream: IO[bytes], size: int
    ) -> Iterator[Page]:
        if folder.stamp(path) != stamp:
            raise _StillWritten
        if not (state := progress.reading):
            layout = reader.survey(stream, options(self.config), name)
            if layout.get("cut_short") and folder.age(path) < STALLED_SECONDS:
                raise _StillWritten
            _respell(layout, progress)
            state = {"name": name, "stamp": stamp, "hash": _hash(stream), "layout": layout, "cursor": None}
        unit = f"{name}:{state['hash']}"
        for arrivals, cursor in reader.pages(stream, name, state["layout"], state["cursor"], size):
            if folder.stamp(path) != stamp:
                raise _StillWritten
            if cursor is not None:
                progress.reading = {**state, "cursor": cursor}
                yield Page(arrivals, {}, unit=unit)
        progress.reading = {}
        progress.done[name] = [stamp, state["hash"]]
        yield Page(arrivals, {}, ends=unit)


def _unread(progress: Progress, paths: dict[str, Path], stamps: dict[str, str]) -> list[str]:
    """The files to read, a half-read one first. `progress` forgets those that are gone or have changed."""

    def unchanged(name: str, stamp: str, content: str) -> bool:
        if name not in paths or _size_in(stamps[name]) != _size_in(stamp):
            return False
        if stamps[name] == stamp:
            return True
        try:
            with folder.open_file(paths[name]) as stream:
                return _hash(stream) == content
        except (Unreadable, OSError):
            return False

    progress.done = {
        name: [stamps[name], content]
        for name, (stamp, content) in progress.done.items()
        if unchanged(name, stamp, content)
    }
    if state := progress.reading:
        resumes = unchanged(state["name"], state["stamp"], state["hash"])
        progress.reading = {**state, "stamp": stamps[state["name"]]} if resumes else {}
    progress.tried = [name for name in progress.tried if name in paths]
    unread = paths.keys() - progress.done.keys() - set(progress.tried)
    return sorted(unread, key=lambda name: (name != progress.reading.get("name"), name))


def _size_in(stamp: str) -> str:
    return stamp.partition(":")[0]


def _hash(stream: IO[bytes]) -> str:
    stream.seek(0)
    content = hashlib.blake2b(digest_size=16)
    while chunk := stream.read(MEGABYTE):
        content.update(chunk)
    return content.hexdigest()


def _respell(layout: Data, progress: Progress) -> None:
    """Spell a header in capitals as the one before it was, or every record would count as changed."""
    if "".join(layout.get("header", ())).isupper():
        known = {fold(name): name for name in progress.names}
        layout["names"] = [known.get(fold(name), name) for name in layout["names"]]
    else:
        progress.names = layout.get("names", [])
