from typing import Any

from django.core.management.base import CommandParser
from django.utils.translation import gettext as _

from config import answers
from config.management import base
from processors.forms import suggestion
from processors.models import Table
from storage import bulk


class Command(base.Command):
    help = "Print a built-in table's rows as JSON Lines."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name")

    def handle(self, name: str, **options: Any) -> None:
        if not (table := Table.objects.filter(name=name).first()):
            known = Table.objects.values_list("name", flat=True)[:20]
            raise base.wrong_input(_("There is no table “%(name)s”.") % {"name": name} + suggestion(name, known))
        for text in table.rows.order_by("id").values_list(bulk.raw("data"), flat=True).iterator(answers.CHUNK):
            self.say(text)
