from datetime import datetime, tzinfo
from typing import Any

from django.core.management.base import CommandParser
from django.utils.translation import gettext as _

from config import answers
from config.changes import change_rows
from config.management import base
from processors.templates import as_text
from reliability.accounting import reconciliation
from reliability.models import Purpose


class Command(base.Command):
    help = "Show one record's way through a funnel."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("slug")
        parser.add_argument("key")
        base.add_json(parser)

    def handle(self, slug: str, key: str, json: bool, **options: Any) -> None:
        funnel = base.find_funnel(slug)
        revisions = answers.revisions(funnel, key)
        if not revisions:
            raise base.wrong_input(_("%(slug)s has no record with the key “%(key)s”.") % {"slug": slug, "key": key})
        if json:
            self.print_json({"key": key, "revisions": revisions})
            return
        for each in revisions:
            is_superseded = each["superseded"] and each["outcome"] == "delivered"
            heading = _("Superseded") if is_superseded else reconciliation.LINES[each["outcome"]]
            self.say(f"{key} #{each['revision']}, {each['received_at']}: {heading}")
            body = as_text(each["body"]) or _("Its body and trace have been removed.")
            self.say(f"  {body}")
            if "members" in each:
                self.say(f"  {_('Members')}: {', '.join(each['members'])}")
            for step in each["steps"]:
                self._say_step(step, funnel.zone)

    def _say_step(self, step: answers.Json, zone: tzinfo) -> None:
        self.say(f"  {step['processor']}: {step['explanation']}")
        for tested in step["decision"]["conditions"] if step["decision"] else []:
            verdict = {True: _("Holds"), False: _("Does not hold"), None: "?"}[tested["holds"]]
            values = ", ".join(f"{name} = {as_text(value)}" for name, value in tested["values"].items())
            self.say(f"      {tested['condition']}: {verdict} ({values})")
        for line in _changes(step["changes"]):
            self.say(f"      {line}")
        events = [(act["at"], _act(act)) for act in step["acts"]]
        events += [(call["at"], _call(call)) for call in step["calls"]]
        events += [(error["at"], [f"{error['failure']}: {error['error']}"]) for error in step["errors"]]
        for at, (first, *rest) in sorted(events, key=lambda event: datetime.fromisoformat(event[0])):
            moment = datetime.fromisoformat(at).astimezone(zone)
            self.say(f"      {moment.isoformat(timespec='seconds')} {first}")
            for line in rest:
                self.say(f"          {line}")


def _changes(changes: dict[str, list[Any]]) -> list[str]:
    return [f"{name}: {before} → {after}" for name, before, after in change_rows(changes)]


def _act(act: answers.Json) -> list[str]:
    return [f"{act['explanation']} {act['note']}".strip(), *_changes(act["changes"])]


def _call(call: answers.Json) -> list[str]:
    came_back = f"{call['status'] or ''} {call['reply'] or call['error'] or call['remote_id']}".strip()
    lines = [f"{Purpose(call['purpose']).label} {call['request']}".strip()]
    lines += [f"{arrow} {text}" for arrow, text in (("→", call["sent"]), ("←", came_back)) if text]
    # Each on one line, and with nothing that a terminal would take for a command.
    return ["".join(each if each.isprintable() else " " for each in line) for line in lines]
