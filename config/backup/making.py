"""A backup of a running system."""

import os
import stat
from collections.abc import Callable
from pathlib import Path
from zipfile import is_zipfile

from django.conf import settings
from django.db import connection
from django.utils import timezone
from django.utils.translation import gettext as _

from config import VERSION
from config.backup import archive, keys
from config.backup.archive import Archive, File, Manifest, Table, Unusable
from processors.files import folder, publishing
from scheduling.actions.funnels import Refused
from storage import dump, private, schema
from storage.locks import snapshot

Say = Callable[[str], object]
# Sign-ins and wake-ups for workers mean nothing after a restore.
LEFT_EMPTY = ("config_submission", "django_session", "django_q_ormq")


def make(path: Path, say: Say, *, with_keys: bool = True) -> Manifest:
    _check_place(path)
    manifest = Manifest(VERSION, timezone.now().isoformat(timespec="seconds"), [])
    manifest.keys = keys.of_home() if with_keys else []
    manifest.fingerprints = keys.fingerprints()
    with private.replacing(path) as draft, archive.writing(draft, manifest) as backup:
        _add_tables(backup)
        # After the tables, so that every export which the ledger knows of is there.
        _add_files(backup, say)
    return manifest


def _check_place(path: Path) -> None:
    if not path.parent.is_dir():
        raise Unusable(_("There is no folder %(folder)s.") % {"folder": path.parent})
    if path.resolve().is_relative_to(folder.root()):
        raise Unusable(_("Keep backups outside the files folder, which processors can read."))
    if path.exists() and not (path.is_file() and (is_zipfile(path) or not path.stat().st_size)):
        raise Unusable(_("%(path)s exists, and is not a backup. Choose another name.") % {"path": path})


def _add_tables(backup: Archive) -> None:
    with snapshot():
        allow_pauses()
        schema.refuse_newer()
        backup.manifest.migrations = schema.applied()
        if not backup.manifest.migrations:
            raise Refused(_("The database is not set up. Run `migrate` or `serve` first."))
        last_ids = schema.last_ids()
        # The models of the database's own migrations, since this release may not have been migrated to yet.
        for name, model in sorted(schema.models_after(backup.manifest.migrations).items()):
            member = f"tables/{name}.jsonl"
            rows = backup.add(member, () if name in LEFT_EMPTY else dump.read(model))
            backup.manifest.tables.append(Table(name, list(dump.columns(model)), rows, last_ids.get(name, 0), member))


def allow_pauses() -> None:
    """This transaction also waits for a disk, and must not be taken for a frozen worker's."""
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("SET LOCAL idle_in_transaction_session_timeout = 0")


def _add_files(backup: Archive, say: Say) -> None:
    home, manifest = settings.SLUICE_HOME, backup.manifest
    paths = []
    # Listed between two exports, so that a file and its receipt go together or not at all.
    with publishing.alone() as receipts:
        for top in archive.FOLDERS:
            for parent, folders, names in os.walk(home / top, onerror=_unless_gone):
                manifest.folders.append(Path(parent).relative_to(home).as_posix())
                links = [name for name in folders if Path(parent, name).is_symlink()]
                paths += [Path(parent, name) for name in (*names, *links)]
    for number, path in enumerate(paths):
        if path == receipts / ".lock":
            continue
        try:
            if not stat.S_ISREG(path.lstat().st_mode):
                say(_("Left out, since it is not a plain file: %(path)s") % {"path": path})
                continue
            stream = path.open("rb")
        except FileNotFoundError:
            continue
        with stream:
            # Numbered, because a name on disk may hold bytes that ZIP cannot.
            status, member = os.fstat(stream.fileno()), f"files/{number}"
            backup.add(member, archive.blocks(stream))
        manifest.files.append(
            File(path.relative_to(home).as_posix(), status.st_mode & 0o777, status.st_mtime_ns, member)
        )


def _unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error
