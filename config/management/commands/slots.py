from typing import Any

from django.core.management.base import CommandParser
from django.utils.translation import gettext as _

from config import answers
from config.management import base


class Command(base.Command):
    help = "Show a funnel's slot log, oldest first: what fired, what did not, and why."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("slug")
        base.add_json(parser)

    def handle(self, slug: str, json: bool, **options: Any) -> None:
        funnel = base.find_funnel(slug)
        slots = funnel.slots.order_by("at").iterator(answers.CHUNK)
        rows = (
            {
                "slot": answers.iso(slot.at, funnel),
                "outcome": slot.outcome,
                "why": slot.get_why_display(),
                "ahead": slot.is_ahead,
            }
            for slot in slots
        )
        if json:
            self.print_json_list(rows)
        else:
            lines = (
                [row["slot"], _("Will be skipped") if row["ahead"] else row["outcome"], row["why"]] for row in rows
            )
            self.print_table([_("slot"), _("outcome"), _("why")], lines)
