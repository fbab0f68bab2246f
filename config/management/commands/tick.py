from typing import Any

from django.core.management.base import CommandParser

from config.management import base
from config.server import home_lock
from scheduling.periodic import every_minute
from storage import schema


class Command(base.Command):
    help = "Do one minute tick: slots, due packets, rescue, alerts and the daily jobs."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--drain", action="store_true", help="also do all the work that is due, in this process")

    @home_lock.using_home()
    def handle(self, drain: bool, **options: Any) -> None:
        schema.refuse_newer()
        every_minute.tick(drain=drain)
