from typing import Any

from django.core.management.base import CommandParser
from django.utils.translation import gettext as _

from config.management import base
from funnels import packets
from funnels.models import Funnel, State
from scheduling.models import Schedule

STATES = [State.WAITING, State.PARKED, State.RUNNING, State.DONE, State.FILTERED, State.QUEUED]


class Command(base.Command):
    help = "Show where a funnel's packets are. Without a slug, every funnel."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("slug", nargs="?")
        base.add_json(parser)

    def handle(self, slug: str | None, json: bool, **options: Any) -> None:
        funnels = [base.find_funnel(slug)] if slug else Funnel.objects.order_by("slug")
        found = {funnel.slug: status(funnel) for funnel in funnels}
        if json:
            self.print_json(found[slug] if slug else found)
            return
        for name, each in found.items():
            next_slot = _("next slot %(time)s") % {"time": each["next_slot"]} if each["next_slot"] else _("no slot")
            self.say(f"{name}: {_('paused') if each['paused'] else _('active')}, {next_slot}")
            rows = [[step, *counts.values()] for step, counts in each["processors"].items()]
            self.print_table(["", *(state.label for state in STATES)], rows)


def status(funnel: Funnel) -> dict[str, Any]:
    counts = packets.counts(funnel)
    next_slot = Schedule.objects.filter(funnel=funnel).values_list("next_slot", flat=True).first()
    return {
        "paused": funnel.paused,
        "next_slot": base.iso(next_slot, funnel),
        "processors": {
            step.name: {state.value: counts[step.pk][state] for state in STATES} for step in funnel.processors.present()
        },
    }
