from typing import Any

from django.core.management.base import CommandParser
from django.utils.translation import gettext as _

from config import answers, replay_wording
from config.changes import change_rows
from config.management import base
from funnels import tokens
from funnels.models import Funnel
from scheduling.actions import replays
from scheduling.replay import choosing, preview
from scheduling.replay.figures import Preview

EXAMPLES_SHOWN = 3


class Command(base.Command):
    help = "Send records through a funnel again from one step, as it is now. Workers do the work."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("slug")
        parser.add_argument("--from", dest="step", metavar="STEP", required=True)
        parser.add_argument("--since", metavar="TIME", default="", help="records that arrived then or later")
        parser.add_argument("--until", metavar="TIME", default="", help="before then; a day with no time counts whole")
        parser.add_argument("--key", action="append", default=[], help="only this record, even if it was dismissed")
        parser.add_argument("--search", metavar="TEXT", default="", help="only records that hold this text")
        parser.add_argument(
            "--resend", action="append", default=[], metavar="STEP", help="make this step's blind sends again"
        )
        parser.add_argument("--reason", metavar="TEXT", default="")
        parser.add_argument("--dry-run", action="store_true", help="only say what would change")
        base.add_json(parser)

    def handle(self, slug: str, reason: str, dry_run: bool, json: bool, **options: Any) -> None:
        funnel, reason = base.find_funnel(slug), reason.strip()
        if not (dry_run or reason):
            raise base.wrong_input(_("A replay needs a --reason. With --dry-run it does not."))
        request = _request(funnel, options)
        foreseen = preview.of(request, reason)
        replay, is_new = None, False
        if foreseen.records and not dry_run:
            replay, is_new = replays.start(request, None, reason, foreseen.slices)
        if json:
            self.print_json(answers.preview(foreseen, replay))
        else:
            self._describe(foreseen, funnel)
        for warning in replay_wording.warnings(foreseen, funnel):
            self.stderr.write(warning)
        if replay and not json:
            said = _("Replay %(number)s has started.") if is_new else _("Replay %(number)s is already doing this.")
            self.say(said % {"number": replay.pk})

    def _describe(self, foreseen: Preview, funnel: Funnel) -> None:
        said = _("Records: %(records)s. Changed: %(changed)s. Unchanged: %(unchanged)s. Sends skipped: %(skipped)s.")
        counts = {"records": foreseen.records, "changed": foreseen.changed, "unchanged": foreseen.unchanged}
        self.say(said % {**counts, "skipped": foreseen.sends_skipped})
        for each in [each for each in foreseen.steps if each.is_receiver]:
            figures = ", ".join(f"{label}: {count}" for label, count, _tone in replay_wording.figures(each))
            self.say(f"{each.step}. {figures}")
            for example in each.examples[:EXAMPLES_SHOWN]:
                self.say(f"  {example.key}")
                for name, before, after in change_rows(example.changes):
                    self.say(f"      {name}: {before} → {after}")
        for why, count in replay_wording.left_out(foreseen):
            self.say(_("Left out: %(count)s. %(why)s.") % {"count": count, "why": why})
        if foreseen.tokens:
            cost = {"tokens": foreseen.tokens, "price": tokens.price(funnel, foreseen.tokens)}
            self.say(_("Tokens: about %(tokens)s. Cost: %(price)s.") % cost)


def _request(funnel: Funnel, options: dict[str, Any]) -> choosing.Request:
    step = base.step_called(funnel, options["step"])
    period = {}
    for name in ("since", "until"):
        try:
            period[name] = choosing.moment(options[name], step, is_end=name == "until")
        except (ValueError, OverflowError):
            problem = _("--%(flag)s needs a day or a time, as in '2027-03-01 09:00'.")
            raise base.wrong_input(problem % {"flag": name}) from None
    resend = [base.step_called(funnel, name) for name in options["resend"]]
    return choosing.Request(step, period["since"], period["until"], options["key"], options["search"], resend)
