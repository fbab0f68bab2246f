from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser
from django.utils.translation import gettext as _

from config.backup import archive, keys, restoring
from config.management import base
from processors import keyring


class Command(base.Command):
    help = "Put a backup into an empty database and this home, with every funnel paused."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path, metavar="FILE")
        parser.add_argument("--force", action="store_true", help="replace a database in use, after backing it up")

    def handle(self, file: Path, force: bool, **options: Any) -> None:
        try:
            manifest, unreadable = restoring.restore(file, self.say, force=force)
        except archive.Unusable as error:
            raise base.wrong_input(error) from None
        except OSError as error:
            raise CommandError(_("The database was left as it was: %(cause)s") % {"cause": error}) from None
        self.say(_("Restored the backup of %(time)s. Every funnel is paused.") % {"time": manifest.made_at})
        self.say(
            _(
                "Sluice no longer knows what it sent after that time, and could send it again. Before "
                "`resume_funnel`, dismiss the waiting records that the receivers already have."
            )
        )
        if unreadable:
            here = keys.fingerprints()
            missing = ", ".join(each for each in manifest.fingerprints if each not in here) or _("unknown")
            message = _(
                "An encryption key is missing (fingerprint: %(missing)s), so stored secrets cannot be read. "
                "Add the old installation's key to SLUICE_ENCRYPTION_KEYS, or copy its encryption.key to %(path)s."
            )
            raise CommandError(message % {"missing": missing, "path": keyring.path()})
