"""Putting a backup in the database's place, in one transaction."""

import hashlib
import os
import shutil
import time
from datetime import timedelta
from pathlib import Path

from django.conf import settings
from django.contrib.contenttypes.models import ContentType
from django.core.management import call_command
from django.db import DataError, IntegrityError, connection, transaction
from django.db.migrations.executor import MigrationExecutor
from django.utils import timezone
from django.utils.translation import gettext as _

from config.backup import archive, keys, making
from config.backup.archive import Archive, Manifest, Unusable
from config.server import home_lock, upgrades
from funnels import sealing
from funnels.models import Funnel, Run, Status
from reliability import health
from reliability.models import Mark
from scheduling.actions import funnels as funnel_actions
from scheduling.actions.funnels import Refused
from scheduling.engine import rescue
from storage import dump, private, schema

TABLES_THAT_SHOW_USE = ("auth_user", "funnels_funnel", "processors_connection", "processors_table")
# Supervised workers leave their mark about every six seconds.
MARK_PATIENCE = timedelta(seconds=15)


def restore(path: Path, say: making.Say, *, force: bool = False) -> tuple[Manifest, int]:
    """Returns what was restored, and how many of its secrets no key here can read."""
    with archive.reading(path) as backup, home_lock.using_home(alone=True):
        schema.refuse_newer()
        present = schema.models_after(schema.applied())
        occupied = any(present[name]._base_manager.exists() for name in TABLES_THAT_SHOW_USE if name in present)
        if occupied and not force:
            raise Unusable(_("The database already has funnels, users or other data. Add --force to replace it all."))
        if Mark._meta.db_table in present and _workers_alive():
            raise Refused(
                _("Workers are alive. Stop them on every host, give their runs a minute to end, and try again.")
            )
        if occupied:
            earlier = upgrades.new_backup_path("before-restore", ".zip")
            making.make(earlier, say)
            say(_("What was here is kept in %(path)s.") % {"path": earlier})
        # SQLite changes its schema inside a transaction only if this was said before it began.
        with connection.constraint_checks_disabled(), transaction.atomic():
            making.allow_pauses()
            _replace_tables(backup, list(present))
            _halt()
            _put_files(backup, say)
            unreadable = keys.adopt(backup.manifest.keys)
            # The migration that does this ran before the backup's keys were here.
            sealing.seal_stored()
            return backup.manifest, unreadable


def _workers_alive() -> bool:
    if Run.objects.live().exists():
        return True
    # Only PostgreSQL has workers in other homes. A fresh mark may be the last of those that have just stopped.
    if connection.vendor != "postgresql" or not (mark := Mark.last("workers")):
        return False
    deadline = time.monotonic() + min(mark + MARK_PATIENCE - timezone.now(), MARK_PATIENCE).total_seconds()
    while Mark.last("workers") == mark:
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.2)
    return True


def _replace_tables(backup: Archive, present: list[str]) -> None:
    manifest, quote = backup.manifest, connection.ops.quote_name
    used = schema.last_ids()
    used |= {table.name: max(table.last_id, used.get(table.name, 0)) for table in manifest.tables}
    with connection.cursor() as cursor:
        cascade = " CASCADE" if connection.vendor == "postgresql" else ""
        for name in [*present, "django_migrations"]:
            cursor.execute(f"DROP TABLE IF EXISTS {quote(name)}{cascade}")
        _migrate(manifest.migrations)
        # A migration may have put in rows of its own, which the backup has too.
        for table in manifest.tables:
            cursor.execute(f"DELETE FROM {quote(table.name)}")
    models = schema.models_after(manifest.migrations)
    try:
        for table in manifest.tables:
            with backup.members.open(table.member) as stream:
                dump.load(models[table.name], table.columns, stream)
        connection.check_constraints()
    except (DataError, IntegrityError) as error:
        message = _("This database does not take the backup's data, and nothing was changed: %(cause)s")
        raise Refused(message % {"cause": " ".join(str(error).split())[:400]}) from None
    schema.skip_ids(used)
    _migrate(None)
    ContentType.objects.clear_cache()
    # Nothing is left to apply, but this adds the permissions that are new.
    call_command("migrate", verbosity=0)


def _migrate(targets: list[schema.Migration] | None) -> None:
    def after_each(action: str, *_details: object) -> None:
        # PostgreSQL alters no table whose deferred checks are still to come.
        if action == "apply_success" and connection.vendor == "postgresql":
            connection.check_constraints()

    executor = MigrationExecutor(connection, after_each)
    plan = executor.migration_plan(executor.loader.graph.leaf_nodes())
    wanted = [step for step in plan if targets is None or (step[0].app_label, step[0].name) in targets]
    executor.migrate([], plan=wanted)


def _halt() -> None:
    """The ledger lacks what was sent after the backup, so nothing may go until a person resumes each funnel."""
    for funnel in Funnel.objects.all():
        funnel_actions.pause(funnel, None, archive=funnel.archived)
    Run.objects.filter(status=Status.RUNNING).update(lease_until=timezone.now())
    for run in list(rescue.expired()):
        rescue.rescue(run)
    Mark.objects.filter(name__in=health.PARTS).delete()


def _put_files(backup: Archive, say: making.Say) -> None:
    """Newer files stay: they may be unread input, or the receipts of exports that must not be repeated."""
    home, aside = settings.SLUICE_HOME, None
    for name in backup.manifest.folders:
        (home / name).mkdir(parents=True, exist_ok=True)
    for file in backup.manifest.files:
        path = home / file.path
        if os.path.lexists(path):
            if path.is_file() and _checksum(path) == backup.manifest.sha256[file.member]:
                continue
            if not aside:
                aside = upgrades.new_backup_path("replaced-files")
                say(_("Files that differ from the backup's are moved to %(path)s.") % {"path": aside})
            (aside / file.path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, aside / file.path)
        with backup.members.open(file.member) as stream, private.replacing(path) as draft:
            draft.writelines(archive.blocks(stream))
        path.chmod(file.mode & 0o777)
        os.utime(path, ns=(file.modified_ns, file.modified_ns))


def _checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
