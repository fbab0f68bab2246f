import time
from typing import Any

from django.core.management.base import CommandError, CommandParser
from django.db.models import Q
from django.utils.translation import gettext as _

from config.management import base
from funnels import tokens
from funnels.models import Funnel, Processor, Run, Status
from processors.templates import as_text
from scheduling import dry_run
from scheduling.actions import funnels as funnel_actions
from scheduling.engine import rescue, worker


class Command(base.Command):
    help = "Run a whole funnel, Manual steps too, or one processor once."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("slug")
        parser.add_argument("--processor", metavar="NAME", help="run just this one; if it is Auto, it cascades")
        parser.add_argument("--auto-only", action="store_true", help="as a slot would: stop at Manual steps")
        parser.add_argument("--inline", action="store_true", help="do the work in this process, and wait for it")
        parser.add_argument("--dry-run", action="store_true", help="show what would become of a few records")
        parser.add_argument("--limit", type=int, default=5, metavar="N", help="records of each source in a dry run")
        parser.add_argument("--json", action="store_true", help="print a dry run as one JSON value")

    def handle(self, slug: str, processor: str | None, auto_only: bool, inline: bool, **options: Any) -> None:
        funnel = base.find_funnel(slug)
        chosen = base.find_processor(funnel, processor)
        if options["dry_run"]:
            self.try_out(funnel, chosen, options["limit"], options["json"])
            return
        if options["json"]:
            raise base.wrong_input(_("--json goes with --dry-run. For a real run, see `runs --json`."))
        self.shown: dict[int, Run] = {}
        with self.warning_of_consequences():
            first = funnel_actions.run(
                funnel, None, processor=chosen, whole=not (chosen or auto_only), on_run=self.show
            )
        if inline:
            self.see_through(funnel, first)
        elif not self.shown:
            self.say(_("Queued. The workers take it from here; `runs %(slug)s` shows how it goes.") % {"slug": slug})
        if problems := [run for run in self.shown.values() if run.has_problems]:
            cause = next((run.error for run in problems if run.error), "")
            failed = _("Some records failed. `queue list %(slug)s` shows those in the queue.") % {"slug": slug}
            raise CommandError(cause.splitlines()[0] if cause else failed)

    def try_out(self, funnel: Funnel, source: Processor | None, limit: int, json: bool) -> None:
        if not 1 <= limit <= dry_run.MOST_RECORDS or (source and not source.is_source):
            raise base.wrong_input(_("A dry run starts at a source, and takes 1 to 50 records."))
        result = dry_run.funnel(funnel, limit, source=source)
        cost = {"tokens": result.tokens, "price": str(tokens.price(funnel, result.tokens))}
        if json:
            records = [{"key": path.key, "steps": list(map(as_json, path.visits))} for path in result.paths]
            self.print_json({"records": records, **cost, "problems": result.problems})
        else:
            for path in result.paths:
                self.say(path.key)
                for visit in path.visits:
                    self.say(f"  {visit.processor}: {visit.summary} {as_text(visit.sends)}".rstrip())
            done = _("Nothing was sent. These records cost %(tokens)s tokens (%(price)s).") % cost
            self.say(done if result.paths else _("There is no record to try: no source has any yet."))
        if result.problems:
            raise CommandError(result.problems[0])

    def see_through(self, funnel: Funnel, first: list[Run]) -> None:
        """Work until the pass has ended. Workers elsewhere may do some of its runs."""
        ours = funnel.runs.filter(pass_id__in=[run.pass_id for run in first])
        while True:
            for dead in rescue.expired().filter(funnel=funnel):
                rescue.rescue(dead)
            worker.drain(funnel, self.show)
            # A request of ours may have merged into a run of another pass.
            if not funnel.runs.filter(Q(pk__in=ours, status=Status.RUNNING) | Q(status=Status.QUEUED)).exists():
                break
            time.sleep(0.2)
        for run in ours.exclude(pk__in=self.shown).exclude(status=Status.INTERRUPTED).order_by("id"):
            self.show(run)

    def show(self, run: Run) -> None:
        self.shown[run.pk] = run
        self.say(f"{run.processor.name}: {run.get_status_display()}. {run.summary}")
        if run.warning:
            self.say(f"  {run.warning}")


def as_json(visit: dry_run.Visit) -> dict[str, Any]:
    return {
        "processor": visit.processor.name,
        "result": visit.summary,
        "failure": visit.failure.cls if visit.failure else None,
        "data": visit.output,
        "sends": visit.sends,
        "tokens": visit.tokens,
    }
