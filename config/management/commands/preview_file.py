import json
import os
from pathlib import Path
from typing import IO, Any

from django.core.management.base import CommandError, CommandParser
from django.utils.translation import gettext as _

from config.management import base
from processors.files import folder, reader
from processors.files.base import Options, Unreadable, cause_of
from processors.files.forms import ReaderForm, options
from processors.forms import SettingsError


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class Command(base.Command):
    def add_arguments(self, parser: CommandParser) -> None:
        parser.description = _("Print a file's rows as the file kind reads them, as JSON Lines.")
        parser.add_argument("path", help=_("Any file, or a path in the files folder."))
        for name, field in ReaderForm.base_fields.items():
            choices = ", ".join(choice for choice, _label in getattr(field, "choices", ()) if choice)
            if name == "text_columns":
                text = _("A column that stays as typed. Repeat it for more.")
                parser.add_argument(_flag(name), action="append", metavar="NAME", help=text)
            else:
                parser.add_argument(_flag(name), help=f"{field.help_text} {choices}")

    def handle(self, path: str, **flags: Any) -> None:
        try:
            given = {name: flags[name] for name in ReaderForm.base_fields if flags[name] is not None}
            settings = options(ReaderForm.parse(given))
        except SettingsError as error:
            raise base.wrong_input(f"{_flag(error.place[0])}: {error.message}") from None
        source = Path(path) if os.path.exists(path) else folder.root() / path
        try:
            with source.open("rb") as opened, reader.seekable(opened) as stream:
                bad = self._print(stream, source.name, settings)
        except BrokenPipeError:
            raise
        except (Unreadable, OSError) as error:
            raise base.wrong_input(f"{path}: {cause_of(error)}") from None
        if bad:
            raise CommandError(_("Rows that would go to the queue: %(count)d.") % {"count": bad})

    def _print(self, stream: IO[bytes], name: str, settings: Options) -> int:
        """Returns the number of bad rows."""
        encode = json.JSONEncoder(ensure_ascii=False).encode
        bad = 0
        for arrival, _cursor in reader.read(stream, name, reader.survey(stream, settings, name)):
            self.stdout.write(encode(arrival.data))
            if arrival.problem:
                self.stderr.write(arrival.problem)
                bad += 1
        self.stdout.flush()
        return bad
