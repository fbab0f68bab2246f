from typing import Any

from config.management import base
from scheduling import supervisor


class Command(base.Command):
    help = "Run the supervised workers until stopped."
    requires_system_checks = "__all__"

    def handle(self, **options: Any) -> None:
        supervisor.supervise(supervisor.stop_on_signals())
