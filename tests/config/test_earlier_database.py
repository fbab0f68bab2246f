"""What a command says when the code is newer than the database."""

from unittest import mock

import pytest
from django import db
from django.core.management import CommandError, call_command
from django.db.migrations.recorder import MigrationRecorder

from tests.driver import FORM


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
