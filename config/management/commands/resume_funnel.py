from typing import Any

from django.core.management.base import CommandParser
from django.utils.translation import gettext as _

from config.management import base
from scheduling.actions import funnels as funnel_actions


class Command(base.Command):
    help = "Resume a paused or archived funnel. No missed slot fires."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("slug")

    def handle(self, slug: str, **options: Any) -> None:
        with self.warning_of_consequences():
            funnel_actions.resume(base.find_funnel(slug), None)
        self.say(_("Resumed."))
