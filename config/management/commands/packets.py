from typing import Any

from django.core.management.base import CommandParser
from django.utils.translation import gettext as _

from config import answers
from config.ids import possible_ids
from config.management import base
from funnels import packets
from funnels.models import Funnel, State
from funnels.packets import Packets
from scheduling.actions import packets as packet_actions


class Command(base.Command):
    help = "List a funnel's waiting and parked packets, or approve, send now or dismiss them."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("action", choices=["list", "approve", "send-now", "dismiss"])
        parser.add_argument("slug")
        parser.add_argument("--processor", metavar="NAME", help="only those at this processor")
        parser.add_argument("--state", choices=[State.WAITING.value, State.PARKED.value])
        parser.add_argument("--id", type=int, action="append", dest="ids", default=[], metavar="N")
        parser.add_argument("--reason", default="", metavar="TEXT")
        base.add_json(parser)

    def handle(self, action: str, slug: str, processor: str | None, ids: list[int], **options: Any) -> None:
        funnel = base.find_funnel(slug)
        only = base.find_processor(funnel, processor)
        states = [options["state"]] if options["state"] else [State.WAITING, State.PARKED]
        chosen = packets.at([only] if only else funnel.processors.present(), *states)
        if ids:
            chosen = chosen.filter(pk__in=possible_ids(ids))
            for missing in set(ids) - set(chosen.values_list("pk", flat=True)):
                raise base.wrong_input(_("Packet %(id)s is not waiting or parked there.") % {"id": missing})
        if action == "list":
            self.list(funnel, chosen, options["json"])
            return
        if not (only or ids):
            raise base.wrong_input(_("Say which packets, with --processor or --id."))
        if action != "dismiss":
            with self.warning_of_consequences():
                count = (packet_actions.approve if action == "approve" else packet_actions.send_now)(chosen, None)
        elif options["reason"].strip():
            count = packet_actions.dismiss(chosen, None, options["reason"])
        else:
            raise base.wrong_input(_("Say why, with --reason."))
        if options["json"]:
            self.print_json({"count": count})
        else:
            self.say(_("Packets: %(count)s.") % {"count": count})

    def list(self, funnel: Funnel, chosen: Packets, json: bool) -> None:
        rows = answers.waiting(funnel, chosen)
        if json:
            self.print_json_list(rows)
        else:
            self.print_table(["id", _("processor"), _("key"), _("why")], ([*row.values()][:4] for row in rows))
