"""What `doctor` checks. Each check ends in a finding, with the cure if something is wrong."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from django import db
from django.conf import settings
from django.core import mail
from django.db.migrations.executor import MigrationExecutor
from django.template.defaultfilters import filesizeformat
from django.utils.translation import gettext as _

from processors import keyring, secrets
from processors.failures import Broken, Failure
from processors.services.caution import Caution
from reliability import health
from reliability.alerts import slack
from reliability.models import Message
from storage.postgresql import poolers

LEAST_FREE_BYTES = 500 * 1024 * 1024


class Finding(NamedTuple):
    status: str
    detail: str
    cure: str = ""


def examine() -> Iterator[tuple[str, Finding]]:
    yield "database", (database := _database())
    skipped = Finding("skipped", _("Not checked until the database is in order."))
    migrations = _guarded(_migrations) if database.status == "ok" else skipped
    yield "migrations", migrations
    ready = migrations.status == "ok"
    yield "workers", _guarded(_workers) if ready else skipped
    yield "mail", _guarded(lambda: _mail(ready))
    if settings.SLUICE_SLACK_TOKEN:
        yield "slack", _guarded(lambda: _slack(ready))
    yield "keys", _guarded(_keys) if ready else skipped
    yield "disk", _disk()


def _guarded(check: Callable[[], Finding]) -> Finding:
    try:
        return check()
    except db.Error as error:
        return Finding("problem", _line(error), _("Check the database server, or restore a backup."))


def _line(error: object) -> str:
    return " ".join(str(error).partition("\n")[0].split())


def _database() -> Finding:
    try:
        if poolers.mixes_sessions():
            detail = _("The connection pooler is in transaction mode, in which workers cannot run.")
            return Finding("problem", detail, _("Set `pool_mode = session`, or connect to PostgreSQL directly."))
        db.connection.introspection.table_names()
    except db.Error as error:
        cure = _("Start the database server, and check DATABASE_URL. Restore a damaged SQLite file from a backup.")
        return Finding("problem", _line(error), cure)
    return Finding("ok", f"{db.connection.display_name}: {db.connection.settings_dict['NAME']}")


def _migrations() -> Finding:
    executor = MigrationExecutor(db.connection)
    loader = executor.loader
    if any(key[0] in loader.migrated_apps and key not in loader.disk_migrations for key in loader.applied_migrations):
        return Finding("problem", _("The database is from a newer release."), _("Upgrade Sluice."))
    if plan := executor.migration_plan(loader.graph.leaf_nodes()):
        return Finding("problem", _("Not applied: %(count)s.") % {"count": len(plan)}, _("Run `migrate` or `serve`."))
    return Finding("ok", _("All are applied."))


def _workers() -> Finding:
    beats = health.heartbeats()
    detail = " ".join(map(str, beats))
    if any(beat.silent for beat in beats):
        return Finding("problem", detail, _("Start `serve` or `work`, or run `tick --drain` each minute."))
    return Finding("ok", detail)


def _mail(has_database: bool) -> Finding:
    if settings.SLUICE_MAIL_IS_SAVED:
        detail = _("Mails are saved in %(folder)s, and reach nobody.") % {"folder": settings.EMAIL_FILE_PATH}
        return Finding("warning", detail, _("Set EMAIL_URL."))
    try:
        with mail.get_connection(timeout=10):
            pass
    except (OSError, ValueError, Failure) as error:
        detail = _line(secrets.redact(str(error), [settings.EMAIL_HOST_PASSWORD]))
        if settings.SLUICE_MAIL_OAUTH2:
            return Finding("problem", detail, _("Check EMAIL_URL, and the OAuth2 settings in SLUICE_MAIL_*."))
        return Finding("problem", detail, _("Check the host, the port and the password in EMAIL_URL."))
    if has_database and (stuck := _stuck(Message.Channel.MAIL, Message.Channel.TELEGRAM)):
        return Finding("problem", stuck, _("Check DEFAULT_FROM_EMAIL and the recipient's address."))
    return Finding("ok", _("The mail server let us in."))


def _slack(has_database: bool) -> Finding:
    try:
        said = slack.bot().test()
    except Failure as failure:
        return Finding("problem", _line(failure), _("Check SLUICE_SLACK_TOKEN."))
    if isinstance(said, Caution):
        return Finding("problem", said, _("Check SLUICE_SLACK_TOKEN."))
    if has_database and (stuck := _stuck(Message.Channel.SLACK)):
        return Finding("problem", stuck, _("Check the person's Slack channel, and invite the bot to it."))
    return Finding("ok", said)


def _stuck(*channels: str) -> str:
    """Why the latest of their unsent messages has not gone, or nothing."""
    unsent = Message.objects.filter(channel__in=channels, next_try_at__isnull=False)
    message = unsent.exclude(error="").order_by("id").last()
    return _("A message could not be sent: %(cause)s") % {"cause": _line(message.error)} if message else ""


def _keys() -> Finding:
    try:
        keyring.verify()
    except Broken as error:
        return Finding("problem", _("The stored secrets cannot be read."), error.message)
    for path in (keyring.path(), settings.SLUICE_HOME / "secret.key"):
        if path.exists() and path.stat().st_mode & 0o077:
            return Finding("problem", _("Other users may read %(path)s.") % {"path": path}, f"chmod 600 {path}")
    if lost := keyring.unreadable():
        names = ", ".join(str(row) for each in lost for row in each.rows)
        detail = _("These have lost their secrets: %(names)s.") % {"names": names}
        return Finding("problem", detail, _("Enter the secrets again."))
    return Finding("ok", _("All stored secrets can be read."))


def _disk() -> Finding:
    folders = [settings.SLUICE_HOME]
    if db.connection.vendor == "sqlite":
        folders.append(Path(db.connection.settings_dict["NAME"]).parent)
    for folder in folders:
        try:
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            return Finding("problem", f"{folder}: {error.strerror}.", _("Let Sluice's user write to this folder."))
    free, folder = min((shutil.disk_usage(folder).free, folder) for folder in folders)
    detail = _("%(size)s free in %(folder)s.") % {"size": filesizeformat(free), "folder": folder}
    if free < LEAST_FREE_BYTES:
        return Finding("problem", detail, _("Free some space: remove old files and backups, and run `prune`."))
    return Finding("ok", detail)
