from contextlib import suppress
from typing import Any

from django import db

from config.management import base
from processors import keys
from scheduling import supervisor


class Command(base.Command):
    help = "Run the supervised workers until stopped."
    requires_system_checks = "__all__"

    def handle(self, **options: Any) -> None:
        stop = supervisor.stop_on_signals()
        # The supervisor waits for a database that is not up yet.
        with suppress(db.Error):
            keys.verify()
        db.connection.close()
        supervisor.supervise(stop)
