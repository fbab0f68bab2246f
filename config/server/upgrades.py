"""Migrating, with a copy of the SQLite file made first."""

import sqlite3
from contextlib import closing
from pathlib import Path

from django.conf import settings
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.utils import timezone
from django.utils.translation import gettext as _

from scheduling.actions.funnels import Refused
from storage import private, schema


def migrate() -> Path | None:
    """Bring the database up to this release. Returns the copy made of a SQLite file that had to change."""
    schema.refuse_newer()
    executor = MigrationExecutor(connection)
    behind = executor.loader.applied_migrations and executor.migration_plan(executor.loader.graph.leaf_nodes())
    copy = _copy_sqlite() if behind and connection.vendor == "sqlite" else None
    call_command("migrate", verbosity=0)
    return copy


def _copy_sqlite() -> Path:
    try:
        path = new_backup_path("before-upgrade", ".sqlite3")
        with private.replacing(path) as draft, closing(sqlite3.connect(draft.name)) as copy:
            connection.connection.backup(copy)
    except (OSError, sqlite3.Error) as error:
        message = _("The database was not migrated, because it could not be copied first: %(cause)s.")
        raise Refused(message % {"cause": error}) from None
    return path


def new_backup_path(name: str, suffix: str = "") -> Path:
    """A new name in the home's `backups/`."""
    folder: Path = settings.SLUICE_HOME / "backups"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder / f"{name}-{timezone.now():%Y%m%dT%H%M%S.%fZ}{suffix}"
