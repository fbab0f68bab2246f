"""What a command says when the code is newer than the database."""

from unittest import mock

import pytest
from django import db
from django.core.management import CommandError, call_command
from django.db.migrations.recorder import MigrationRecorder

from tests.driver import FORM, SAVE
from tests.processes import started, wait_for


@pytest.mark.parametrize(
    "cause", ["no such column: funnels_funnel.holidays", "column holidays does not exist", "no such table: config_x"]
)
def test_a_missing_column_or_table_is_put_down_to_the_missing_migration(sluice, cause):
    sluice.load(FORM)
    with mock.patch("config.answers.status", side_effect=db.OperationalError(cause)):
        with pytest.raises(CommandError, match=r"failed|not set up"):
            call_command("status")
        applied = MigrationRecorder(db.connection).applied_migrations()
        earlier = {name: row for name, row in applied.items() if name[0] != "config"}
        with (
            mock.patch.object(MigrationRecorder, "applied_migrations", return_value=earlier),
            pytest.raises(CommandError, match="earlier release"),
        ):
            call_command("status")


def test_work_waits_until_the_database_has_been_migrated(sluice):
    sluice.load(FORM, SAVE)
    sluice.post({"id": 1})
    recorder = MigrationRecorder(db.connection)
    last = max(each for each in recorder.applied_migrations() if each[0] == "config")
    recorder.record_unapplied(*last)
    with started("work") as workers:
        try:
            wait_for(lambda: "to be migrated" in workers.output)
            assert sluice.table() == []
        finally:
            recorder.record_applied(*last)
        assert wait_for(sluice.table) == [{"id": 1}]
