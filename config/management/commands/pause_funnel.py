from typing import Any

from django.core.management.base import CommandParser
from django.utils import timezone
from django.utils.translation import gettext as _

from config.management import base
from processors.values import dates
from scheduling.actions import funnels as funnel_actions


class Command(base.Command):
    help = "Stop all running of a funnel. Webhooks are still stored."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("slug")
        parser.add_argument("--until", metavar="TIME", help="resume by itself then, as in '2027-03-01 09:00'")

    def handle(self, slug: str, until: str | None, **options: Any) -> None:
        funnel, end = base.find_funnel(slug), None
        if until:
            found = dates.readings(until)
            if len(found) != 1 or (end := dates.as_moment(found[0], funnel.zone)) <= timezone.now():
                raise base.wrong_input(_("--until needs a time in the future, as in '2027-03-01 09:00'."))
        if funnel.archived:
            # Pausing would take it out of the archive, and its webhooks would store posts again.
            self.warn([_("“%(name)s” is archived, and stays so.") % {"name": funnel}])
            return
        funnel_actions.pause(funnel, None, end)
        self.say(_("Paused."))
