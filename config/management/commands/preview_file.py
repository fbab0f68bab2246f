import json
import os
import sys
from pathlib import Path
from typing import IO, Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.utils.translation import gettext as _

from processors.files import folder, reader
from processors.files.base import Options, Unreadable
from processors.files.forms import ReaderForm, options
from processors.forms import SettingsError


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class Command(BaseCommand):
    requires_system_checks: list[str] = []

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
            raise CommandError(f"{_flag(error.place[0])}: {error.message}", returncode=2) from None
        source = Path(path) if os.path.exists(path) else folder.root() / path
        try:
            with source.open("rb") as opened, reader.seekable(opened) as stream:
                bad = self._print(stream, source.name, settings)
        except BrokenPipeError:
            # As with `| head`. Python would complain again when it flushes on exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return
        except OSError as error:
            raise CommandError(f"{path}: {error.strerror}.", returncode=2) from None
        except Unreadable as error:
            raise CommandError(f"{path}: {error}", returncode=2) from None
        if bad:
            raise CommandError(_("Rows that would go to the queue: %(count)d.") % {"count": bad})

    def _print(self, stream: IO[bytes], name: str, settings: Options) -> int:
        """Returns the number of bad rows."""
        if hasattr(self.stdout, "reconfigure"):
            # JSON Lines are UTF-8, whatever the locale.
            self.stdout.reconfigure(encoding="utf-8")
        encode = json.JSONEncoder(ensure_ascii=False).encode
        bad = 0
        for arrival, _cursor in reader.read(stream, name, reader.survey(stream, settings, name)):
            self.stdout.write(encode(arrival.data))
            if arrival.problem:
                self.stderr.write(arrival.problem)
                bad += 1
        self.stdout.flush()
        return bad
