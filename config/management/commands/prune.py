from typing import Any

from django.core.management.base import CommandParser
from django.utils.translation import gettext as _

from config.management import base
from scheduling.periodic import housekeeping


class Command(base.Command):
    help = "Apply retention now. The tick does this once a day."

    def add_arguments(self, parser: CommandParser) -> None:
        base.add_json(parser)

    def handle(self, json: bool, **options: Any) -> None:
        # The plus drops what has a count of zero.
        removed = +housekeeping.prune()
        if json:
            self.print_json(removed)
        elif removed:
            self.print_table([_("removed"), _("count")], removed.items())
        else:
            self.say(_("Nothing is old enough to remove."))
