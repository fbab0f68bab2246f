"""What the commands share: exit statuses, one-line errors and output."""

import io
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

from django import db
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.utils.translation import gettext as _

from funnels.models import Funnel, Processor
from processors.failures import Failure
from processors.forms import SettingsError, suggestion
from scheduling import consequences
from scheduling.actions.funnels import Refused
from storage import schema

TABLE_BYTES_IN_MEMORY = 100_000
_MISSING_FROM_SCHEMA = re.compile(r"no such (table|column)|has no column|^(relation|column) ")


def wrong_input(message: object) -> CommandError:
    return CommandError(" ".join(str(message).split()), returncode=2)


def _is_not_migrated(cause: str) -> bool:
    """Only a missing table or column leads to a further query, since the database may be away."""
    if not _MISSING_FROM_SCHEMA.search(cause):
        return False
    try:
        return schema.is_behind()
    except db.Error:
        return False


class Command(BaseCommand):
    requires_system_checks: Any = []

    def create_parser(self, prog_name: str, subcommand: str, **options: Any) -> CommandParser:
        parser = super().create_parser(prog_name, subcommand, **options)
        if parser.called_from_command_line:
            # The cause alone, without the usage text.
            parser.error = lambda message: parser.exit(2, f"{parser.prog}: {message}\n")  # type: ignore[method-assign]
        return parser

    def run_from_argv(self, argv: list[str]) -> None:
        # Exports and JSON are UTF-8 whatever the locale, which under cron is often plain ASCII.
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        super().run_from_argv(argv)

    def execute(self, *args: Any, **options: Any) -> Any:
        try:
            return super().execute(*args, **options)
        except SettingsError as error:
            raise wrong_input(error) from None
        except (Refused, Failure) as error:
            raise CommandError(error) from None
        except (db.OperationalError, db.ProgrammingError) as error:
            cause = str(error).splitlines()[0]
            if _is_not_migrated(cause):
                raise CommandError(
                    _("The database is from an earlier release. Make a backup, then run `migrate` or `serve`.")
                ) from None
            if "no such table" in cause or cause.startswith("relation"):
                raise CommandError(_("The database is not set up. Run `migrate` or `serve` first.")) from None
            raise CommandError(_("The database failed: %(cause)s") % {"cause": cause}) from None
        except BrokenPipeError:
            # As with `| head`. Python would complain again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return None

    def say(self, line: object) -> None:
        self.stdout.write(str(line))

    def warn(self, warnings: Iterable[str]) -> None:
        for warning in dict.fromkeys(warnings):
            self.stderr.write(_("Warning: %(warning)s") % {"warning": warning})

    @contextmanager
    def warning_of_consequences(self) -> Iterator[None]:
        """Where the admin asks first, a command goes on and says so."""
        with consequences.collected() as heard:
            yield
        self.warn(each.report for each in heard)

    def print_json(self, value: Any) -> None:
        self.say(json.dumps(value, ensure_ascii=False, default=str))

    def print_json_list(self, members: Iterable[Any]) -> None:
        """The same text as `print_json` gives for a list, a member at a time."""
        self.stdout.write("[", ending="")
        for index, member in enumerate(members):
            self.stdout.write((", " if index else "") + json.dumps(member, ensure_ascii=False, default=str), ending="")
        self.say("]")

    def print_table(self, header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
        """The columns' widths are known only after the last row, so a long table waits in a temporary file."""
        widths = [0] * len(header)
        with tempfile.SpooledTemporaryFile(TABLE_BYTES_IN_MEMORY, "w+") as waiting:
            for row in chain([header], rows):
                cells = [" ".join(str(cell).split()) for cell in row]
                widths = [max(width, len(cell)) for width, cell in zip(widths, cells, strict=True)]
                waiting.write(json.dumps(cells) + "\n")
            waiting.seek(0)
            for line in waiting:
                self.say("  ".join(map(str.ljust, json.loads(line), widths)).rstrip())


def add_json(parser: CommandParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON value")


def find_funnel(slug: str) -> Funnel:
    if funnel := Funnel.objects.filter(slug=slug).first():
        return funnel
    known = Funnel.objects.values_list("slug", flat=True)[:20]
    raise wrong_input(_("There is no funnel “%(slug)s”.") % {"slug": slug} + suggestion(slug, known))


def find_processor(funnel: Funnel, name: str | None) -> Processor | None:
    """For an optional `--processor`."""
    return None if name is None else step_called(funnel, name)


def step_called(funnel: Funnel, name: str) -> Processor:
    known = {each.name: each for each in funnel.processors.present()}
    if name not in known:
        raise wrong_input(_("There is no processor “%(name)s”.") % {"name": name} + suggestion(name, known))
    return known[name]
