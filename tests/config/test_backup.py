import hashlib
import json
import os
import sqlite3
import subprocess
import sys
import threading
import zipfile
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest
from cryptography.fernet import Fernet
from django.apps import apps
from django.conf import settings as live_settings
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder
from django.utils import timezone

from config.backup import restoring
from config.server import home_lock, upgrades
from funnels.models import Funnel, Processor, Run
from processors import kept_files
from processors.models import Connection, KeptFile, Table, Upload, UploadChunk
from reliability.models import Mark
from storage import dump, schema
from tests.crashes import crashing
from tests.driver import FORM, PING, SAVE, UPLOAD, step
from tests.processes import MANAGE, environment

LATER = """
from django.db import migrations, models

def fill(apps, editor):
    apps.get_model("processors", "Table").objects.update(title=models.F("name"))

Fill = migrations.RunPython(fill, migrations.RunPython.noop)

class Migration(migrations.Migration):
    dependencies = [{last!r}]
    operations = [migrations.AddField("table", "title", models.TextField(default="")), Fill]
"""


@pytest.fixture(autouse=True)
def _no_wait_for_stopped_workers(monkeypatch):
    monkeypatch.setattr(restoring, "MARK_PATIENCE", timedelta())


@pytest.fixture
def file(tmp_path):
    return tmp_path / "backup.zip"


def elsewhere(home, *arguments, status=0, **changes):
    """A command in another home, on SQLite, with no keys but that home's own."""
    env = environment(**{"SLUICE_HOME": str(home), "DATABASE_URL": "", "SLUICE_ENCRYPTION_KEYS": "", **changes})
    done = subprocess.run([*MANAGE, *map(str, arguments)], env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def give_home_its_key(settings):
    key = Fernet.generate_key().decode()
    settings.SLUICE_ENCRYPTION_KEYS = []
    (live_settings.SLUICE_HOME / "encryption.key").write_text(key)
    return key


def everything():
    changed_by_restore = ("funnel", "action", "mark", "ormq")
    models = apps.get_models(include_auto_created=True)
    return {
        each._meta.label: list(each._base_manager.order_by("pk").values())
        for each in models
        if each._meta.model_name not in changed_by_restore
    }


def rewritten(file, change):
    with zipfile.ZipFile(file) as old:
        members = {name: old.read(name) for name in old.namelist()}
    manifest = json.loads(members["manifest.json"])
    change(manifest, members)
    with zipfile.ZipFile(file, "w") as new:
        for name, content in {**members, "manifest.json": json.dumps(manifest)}.items():
            new.writestr(name, content)


def test_a_trip_through_a_fresh_sqlite_home_changes_nothing_and_sends_nothing_again(
    sluice, crm, file, tmp_path, settings
):
    give_home_its_key(settings)
    later = step(SAVE, delay="3d", window={"skip_holidays": True})
    calendar = {"holidays": "RU", "schedule": {"at": "09:00", "month_days": [1, "last"], "enabled": False}}
    sluice.load(FORM, UPLOAD, step(PING, after=["form", "upload"]), later, crm=crm, amount_field="sum", **calendar)
    Funnel.objects.update(token_price="0.123456")
    UploadChunk.objects.create(upload=Upload.objects.create(processor_id=0), number=0, content=bytes(range(256)))
    source = sluice.write_csv(3)
    (sluice.files / os.fsdecode(b"\xff.txt")).write_text("odd name")
    (settings.SLUICE_HOME / "export-receipts").mkdir()
    (settings.SLUICE_HOME / "export-receipts/key").write_text("out.csv")
    lead = {"id": "ю\t\\N\n\u2028", "sum": "0.10"}
    sluice.post(lead)
    sluice.command("run_funnel", "leads")
    sluice.drain()
    balance, before, calls = sluice.json("reconcile", "leads"), everything(), len(crm.calls)
    assert (balance["counts"]["received"], calls) == (4, 4)

    sluice.command("backup", file)
    assert file.stat().st_mode & 0o777 == 0o600
    other = tmp_path / "other"
    assert "paused" in elsewhere(other, "restore", file)
    assert (other / "files/leads.csv").stat().st_mtime_ns == source.stat().st_mtime_ns
    assert (other / "export-receipts/key").read_text() == "out.csv"
    assert (other / "files" / os.fsdecode(b"\xff.txt")).read_text() == "odd name"
    elsewhere(other, "backup", file)
    assert json.loads(elsewhere(other, "reconcile", "leads", "--json")) == balance

    sluice.command("flush", "--no-input")
    source.unlink()
    sluice.command("restore", file)
    assert everything() == before
    assert sluice.json("reconcile", "leads") == balance
    sluice.command("resume_funnel", "leads")
    assert sluice.post(lead).json() == {"stored": 0, "duplicates": 1}
    sluice.post({"id": "new"})
    sluice.command("run_funnel", "leads")
    sluice.drain()
    assert len(crm.calls) == calls + 1


def test_a_forced_restore_keeps_what_was_there_and_halts_all_work(sluice, crm, file):
    sluice.load(FORM, PING, crm=crm)
    sluice.load(UPLOAD, slug="idle")
    sluice.post({"id": 1})
    with crashing("after the call"):
        sluice.drain()
    sluice.command("run_funnel", "idle")
    Funnel.objects.update(paused_until=timezone.now() + timedelta(days=1))
    source = sluice.write_csv(1)
    sluice.command("backup", file)
    source.write_text("edited since")
    newest = Table.objects.create(name="since")

    assert "--force" in sluice.command("restore", file, status=2)
    assert "Workers are alive" in sluice.command("restore", file, "--force", status=1)
    Run.objects.update(lease_until=timezone.now())
    sluice.command("restore", file, "--force")

    assert [(each.paused, each.paused_until) for each in Funnel.objects.all()] == [(True, None)] * 2
    assert [sluice.runs("ping")[-1]["status"], sluice.runs(slug="idle")[-1]["status"]] == ["interrupted", "cancelled"]
    assert sluice.packets("ping") == {"waiting": 1}
    assert Table.objects.create(name="since").pk > newest.pk
    kept = live_settings.SLUICE_HOME / "backups"
    assert next(kept.glob("replaced-*/files/leads.csv")).read_text() == "edited since"
    with zipfile.ZipFile(next(kept.glob("before-restore-*"))) as safety:
        assert b"since" in safety.read("tables/processors_table.jsonl")
    sluice.command("resume_funnel", "leads")
    sluice.drain()
    assert (len(crm.calls), [entry["failure"] for entry in sluice.queue()]) == (1, ["unknown"])


def test_writers_go_on_during_a_backup_and_are_not_in_it(sluice, file):
    real = dump.read

    def write(name):
        Table.objects.create(name=name)
        connection.close()

    def read(model):
        writer = threading.Thread(target=write, args=[model._meta.db_table])
        writer.start()
        writer.join()
        return real(model)

    with mock.patch.object(dump, "read", read):
        sluice.command("backup", file)
    assert Table.objects.count() > 20
    assert zipfile.ZipFile(file).read("tables/processors_table.jsonl") == b""


def test_a_failed_backup_leaves_the_last_one_and_other_files_alone(sluice, file):
    sluice.command("backup", file)
    whole = file.read_bytes()
    with mock.patch.object(dump, "read", side_effect=OSError(28, "No space left on device")):
        assert "No space" in sluice.command("backup", file, status=1)
    assert (file.read_bytes(), list(file.parent.glob(".*"))) == (whole, [])
    file.write_text("a letter")
    for place in (file, file.parent, file.parent / "absent/b.zip", sluice.files / "b.zip"):
        sluice.command("backup", place, status=2)
    assert file.read_text() == "a letter"


def test_a_bad_backup_is_refused_in_one_line_with_nothing_changed(sluice, file):
    sluice.load(FORM)
    sluice.command("backup", file)
    whole, before = file.read_bytes(), everything()
    faults = [
        ("cut short", lambda: file.write_bytes(whole[:-30])),
        ("damaged", lambda: file.write_bytes(whole[:500] + bytes(200) + whole[700:])),
        ("No such file", file.unlink),
        ("newer", lambda: rewritten(file, lambda given, _: given.update(format=2))),
        ("newer", lambda: rewritten(file, lambda given, _: given["migrations"].append(["funnels", "9999_next"]))),
        ("not those", lambda: rewritten(file, lambda given, _: given["tables"].pop())),
        ("outside", lambda: rewritten(file, lambda given, _: given["folders"].append("files/../../out"))),
        ("not match", lambda: rewritten(file, lambda _, members: members.update({"tables/auth_user.jsonl": "[]\n"}))),
    ]
    for words, spoil in faults:
        file.write_bytes(whole)
        spoil()
        message = sluice.command("restore", file, "--force", status=2)
        assert words in message
        assert "\n" not in message
    assert everything() == before
    assert not (live_settings.SLUICE_HOME / "backups").exists()


def test_a_restore_that_fails_halfway_leaves_the_database_as_it_was(sluice, file):
    sluice.command("backup", file)
    sluice.load(FORM)
    before = everything()
    with mock.patch.object(restoring, "_put_files", side_effect=OSError(28, "No space left on device")):
        assert "No space" in sluice.command("restore", file, "--force", status=1)
    assert everything() == before
    assert Processor.objects.count() == 1


def test_restore_and_a_running_sluice_keep_apart(sluice, file, monkeypatch):
    sluice.command("backup", file)
    with home_lock.using_home():
        assert "is running" in sluice.command("restore", file, "--force", status=1)
    with home_lock.using_home(alone=True):
        assert "being restored" in sluice.command("tick", status=1)
    if connection.vendor == "postgresql":
        Mark.touch("workers")
        monkeypatch.setattr(restoring, "MARK_PATIENCE", timedelta(minutes=1))
        monkeypatch.setattr(restoring.time, "sleep", lambda _: Mark.touch("workers"))
        assert "Workers are alive" in sluice.command("restore", file, "--force", status=1)


def test_secrets_move_to_the_environments_key_or_the_missing_key_is_named(sluice, crm, file, settings):
    def use_environment(key):
        settings.SLUICE_ENCRYPTION_KEYS = [key]

    def manifest_after(*flags):
        sluice.command("backup", file, *flags)
        return zipfile.ZipFile(file).read("manifest.json").decode()

    first, second = give_home_its_key(settings), Fernet.generate_key().decode()
    sluice.load(FORM, PING, crm=crm)
    secrets = Connection.objects.get().secrets
    assert first not in manifest_after("--no-keys")
    assert first in manifest_after()
    use_environment(second)
    sluice.command("restore", file, "--force")
    assert Connection.objects.get().secrets == secrets

    assert json.loads(manifest_after())["keys"] == []
    use_environment(first)
    assert hashlib.sha256(second.encode()).hexdigest()[:8] in sluice.command("restore", file, "--force", status=1)


@pytest.fixture
def later_release(tmp_path):
    """The settings of a release that has one more migration."""
    package = tmp_path / "later_migrations"
    package.mkdir()
    for path in Path(apps.get_app_config("processors").path, "migrations").glob("*.py"):
        (package / path.name).write_bytes(path.read_bytes())
    (package / "9999_title.py").write_text(LATER.format(last=MigrationLoader(None).graph.leaf_nodes("processors")[0]))
    return tmp_path


def test_a_later_release_restores_and_migrates_forward(sluice, file, later_release, settings, monkeypatch):
    Table.objects.create(name="kept")
    gone = Table.objects.create(name="gone").pk
    Table.objects.filter(pk=gone).delete()
    sluice.command("backup", file)
    monkeypatch.syspath_prepend(later_release)
    settings.MIGRATION_MODULES = {"processors": "later_migrations"}
    try:
        sluice.command("restore", file, "--force")
        with connection.cursor() as cursor:
            cursor.execute("SELECT title FROM processors_table")
            assert cursor.fetchall() == [("kept",)]
        assert schema.last_ids()["processors_table"] == gone
    finally:
        last = [name for app, name in schema.applied() if app == "processors" and name != "9999_title"][-1]
        sluice.command("migrate", "processors", last)
        sys.modules.pop("later_migrations")


def test_an_upgrade_copies_a_sqlite_file_first(sluice):
    assert upgrades.migrate() is None
    sluice.command("migrate", "sessions", "zero")
    copy = upgrades.migrate()
    assert "django_session" in connection.introspection.table_names()
    assert bool(copy) == (connection.vendor == "sqlite")
    if copy:
        with closing(sqlite3.connect(copy)) as old:
            assert old.execute("SELECT username FROM auth_user").fetchall() == [("admin",)]
            assert old.execute("SELECT 1 FROM sqlite_master WHERE name = 'django_session'").fetchall() == []


@pytest.mark.parametrize("command", [["serve", "--port", "0"], ["work"], ["tick"]], ids=lambda words: words[0])
def test_a_database_from_a_newer_release_is_refused(sluice, command):
    recorder = MigrationRecorder(connection)
    recorder.record_applied("funnels", "9999_next")
    try:
        done = subprocess.run([*MANAGE, *command], env=environment(), capture_output=True, text=True, timeout=60)
    finally:
        recorder.record_unapplied("funnels", "9999_next")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "newer release" in done.stderr


def test_kept_files_come_back_and_are_read_one_at_a_time(sluice, file):
    contents = [os.urandom(dump.BATCH_BYTES), b"", bytes(range(256))]
    values = [kept_files.keep("a.pdf", "application/pdf", content) for content in contents]
    assert [block.count(b"\n") for block in dump.read(KeptFile)] == [1, 1, 1]
    sluice.command("backup", file)
    KeptFile.objects.all().delete()
    sluice.command("restore", file, "--force")
    assert [kept_files.load(value).content for value in values] == contents
