"""The backup's format: a ZIP file, with a manifest that says what each member is.

Whatever changes here, a backup in an earlier format must still be restored whole.
"""

import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from django.utils.translation import gettext as _

from processors.files.publishing import RECEIPTS
from storage import dump, schema

FORMAT = 1
MANIFEST = "manifest.json"
FOLDERS = ("files", RECEIPTS)


class Unusable(Exception):
    """The named file cannot be written or restored. Nothing has changed."""


@dataclass
class Table:
    name: str
    columns: list[str]
    rows: int
    last_id: int
    member: str


@dataclass
class File:
    path: str
    mode: int
    modified_ns: int
    member: str


@dataclass
class Manifest:
    release: str
    made_at: str
    migrations: list[schema.Migration]
    format: int = FORMAT
    tables: list[Table] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    files: list[File] = field(default_factory=list)
    # The encryption keys that travel with it, and the fingerprints of all that were in use.
    keys: list[str] = field(default_factory=list)
    fingerprints: list[str] = field(default_factory=list)
    sha256: dict[str, str] = field(default_factory=dict)


def blocks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(1024 * 1024), b"")


def _measure(content: Iterable[bytes], copy: IO[bytes] | None = None) -> tuple[str, int]:
    checksum, lines = hashlib.sha256(), 0
    for block in content:
        checksum.update(block)
        lines += block.count(b"\n")
        if copy:
            copy.write(block)
    return checksum.hexdigest(), lines


class Archive:
    def __init__(self, members: ZipFile, manifest: Manifest) -> None:
        self.members, self.manifest = members, manifest

    def add(self, member: str, content: Iterable[bytes]) -> int:
        """Returns how many lines it has."""
        with self.members.open(member, "w", force_zip64=True) as stream:
            self.manifest.sha256[member], lines = _measure(content, stream)
        return lines


@contextmanager
def writing(stream: IO[bytes], manifest: Manifest) -> Iterator[Archive]:
    with ZipFile(stream, "w", ZIP_DEFLATED, compresslevel=1) as members:
        yield Archive(members, manifest)
        members.writestr(MANIFEST, json.dumps(asdict(manifest), indent=1))


@contextmanager
def reading(path: Path) -> Iterator[Archive]:
    """A backup, checked to its last byte."""
    try:
        stream = path.open("rb")
    except OSError as error:
        raise Unusable(f"{path}: {error.strerror}.") from None
    with stream:
        try:
            members = ZipFile(stream)
            archive = Archive(members, _manifest(members))
            _verify(archive)
        except (BadZipFile, zlib.error, EOFError, OSError, RuntimeError, LookupError, TypeError, ValueError) as error:
            message = _("%(path)s is cut short, damaged or not a Sluice backup (%(cause)s).")
            raise Unusable(message % {"path": path, "cause": error}) from None
        yield archive


def _manifest(members: ZipFile) -> Manifest:
    given = json.loads(members.read(MANIFEST))
    if given["format"] > FORMAT or schema.unknown(map(tuple, given["migrations"])):
        message = _("The backup is from a newer release of Sluice (%(release)s). Install that release, or a later one.")
        raise Unusable(message % {"release": given.get("release")})
    given["migrations"] = [(app, name) for app, name in given["migrations"]]
    given["tables"] = [Table(**each) for each in given["tables"]]
    given["files"] = [File(**each) for each in given["files"]]
    return Manifest(**given)


def _verify(archive: Archive) -> None:
    manifest = archive.manifest
    expected = {name: set(dump.columns(model)) for name, model in schema.models_after(manifest.migrations).items()}
    if not expected or expected != {table.name: set(table.columns) for table in manifest.tables}:
        raise ValueError(_("its tables are not those of its migrations"))
    for name in [*manifest.folders, *(file.path for file in manifest.files)]:
        parts = PurePosixPath(name).parts
        if parts[0] not in FOLDERS or ".." in parts:
            raise ValueError(_("%(name)s is outside the home's folders") % {"name": name})
    rows = {table.member: table.rows for table in manifest.tables}
    for member in [*rows, *(file.member for file in manifest.files)]:
        with archive.members.open(member) as stream:
            checksum, lines = _measure(blocks(stream))
        if checksum != manifest.sha256[member] or lines != rows.get(member, lines):
            raise ValueError(_("%(name)s does not match the manifest") % {"name": member})
