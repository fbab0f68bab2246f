import os
from pathlib import Path
from typing import Any

from django.core.management.base import CommandParser
from django.utils.translation import gettext as _

from config.funnel_file import environment, importing, parsing
from config.management import base
from processors.forms import SettingsError
from scheduling import consequences


class Command(base.Command):
    help = "Create or update a funnel from a YAML or JSON file, all or nothing."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path)
        parser.add_argument("--force", action="store_true", help="confirm a removal that drops idempotency keys")
        parser.add_argument("--expand-env", action="store_true", help="fill ${NAME} from the environment")

    def handle(self, file: Path, force: bool, **options: Any) -> None:
        try:
            with file.open("rb") as stream:
                content = stream.read(parsing.SIZE_LIMIT + 1)
        except OSError as error:
            raise base.wrong_input(f"{file}: {error.strerror}.") from None
        try:
            document = parsing.parse(content)
            if options["expand_env"]:
                document = environment.expand(document, os.environ)
            with consequences.collected() as heard:
                imported = importing.import_document(document, force=force)
        except SettingsError as error:
            raise base.wrong_input(f"{file}: {error}") from None
        funnel = imported.funnel
        self.say((_("Created %(slug)s.") if imported.created else _("Updated %(slug)s.")) % {"slug": funnel.slug})
        for hook in funnel.processors.present().taking_posts():
            self.say(f"{hook.name}: POST {hook.webhook_url}")
        self.warn([*imported.warnings, *(each.report for each in heard)])
