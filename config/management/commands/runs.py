from typing import Any

from django.core.management.base import CommandParser
from django.utils.translation import gettext as _

from config import answers
from config.management import base
from funnels.models import Run


class Command(base.Command):
    help = "Show a funnel's run log, oldest first."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("slug")
        base.add_json(parser)

    def handle(self, slug: str, json: bool, **options: Any) -> None:
        runs = base.find_funnel(slug).runs.select_related("processor").order_by("id").iterator(answers.CHUNK)
        if json:
            self.print_json_list(map(answers.run, runs))
            return
        header = ["id", _("started"), _("processor"), _("trigger"), _("status"), ""]
        self.print_table(header, map(_row, runs))


def _row(run: Run) -> list[object]:
    to_the_second = (answers.iso(run.started_at, run.funnel) or "")[:19]
    details = f"{run.summary} {run.error} {run.warning}"
    return [run.pk, to_the_second, run.processor, run.get_trigger_display(), run.get_status_display(), details]
