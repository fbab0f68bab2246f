from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser
from django.utils.translation import gettext as _

from config.backup import archive, making
from config.management import base


class Command(base.Command):
    help = "Write the database, the files and the home's encryption key into one file. Sluice may be running."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path, metavar="FILE")
        parser.add_argument("--no-keys", action="store_true", help="leave the home's encryption key out")

    def handle(self, file: Path, no_keys: bool, **options: Any) -> None:
        try:
            manifest = making.make(file, self.say, with_keys=not no_keys)
        except archive.Unusable as error:
            raise base.wrong_input(error) from None
        except OSError as error:
            raise CommandError(_("No backup was made: %(cause)s") % {"cause": error}) from None
        counts = {"path": file, "rows": sum(table.rows for table in manifest.tables), "files": len(manifest.files)}
        self.say(_("Backed up to %(path)s. Rows: %(rows)s, files: %(files)s.") % counts)
        if manifest.keys:
            self.say(_("It holds the encryption key, so keep it as safe as your passwords."))
        else:
            self.say(_("It holds no encryption key. Keep yours: a restore needs it to read stored secrets."))
