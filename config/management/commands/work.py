from contextlib import suppress
from typing import Any

from django import db

from config.management import base
from config.server import home_lock
from processors import keyring
from scheduling.workers import preloading, supervisor
from storage import schema


class Command(base.Command):
    help = "Run the supervised workers until stopped."
    requires_system_checks = "__all__"

    @home_lock.using_home()
    def handle(self, **options: Any) -> None:
        stop = supervisor.stop_on_signals()
        preloading.preload()
        with supervisor.first_cluster() as cluster:
            if not supervisor.wait_for_database(stop):
                return
            schema.refuse_newer()
            if not supervisor.wait_for_migrations(stop):
                return
            # On a first start, `serve` may not have made the tables yet.
            with suppress(db.Error):
                keyring.verify()
            db.connection.close()
            supervisor.supervise(stop, cluster)
