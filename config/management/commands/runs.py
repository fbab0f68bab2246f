from typing import Any

from django.core.management.base import CommandParser
from django.utils.translation import gettext as _

from config import answers
from config.management import base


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
        self.print_table(
            ["id", _("started"), _("processor"), _("trigger"), _("status"), ""],
            (
                [run.pk, (answers.iso(run.started_at, run.funnel) or "")[:19], run.processor, run.get_trigger_display(),
                 run.get_status_display(), f"{run.summary} {run.error} {run.warning}"]
                for run in runs
            ),
        )  # fmt: skip
