from typing import Any

from django.core.management.base import CommandParser

from config.funnel_file import exporting
from config.management import base


class Command(base.Command):
    help = "Print a funnel as its file, without secrets."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("slug")
        base.add_json(parser)

    def handle(self, slug: str, json: bool, **options: Any) -> None:
        funnel = base.find_funnel(slug)
        if json:
            self.print_json(exporting.document(funnel))
        else:
            self.say(exporting.as_yaml(funnel))
