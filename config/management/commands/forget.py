import sys
from typing import Any

from django.core.management.base import CommandError, CommandParser
from django.utils.translation import gettext as _

from config.management import base
from config.models import Submission
from reliability.cleanup import forgetting

SHOWN = 20


class Command(base.Command):
    help = "Erase one person's data everywhere, after showing what matches."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("text", help="an e-mail address, a phone number, or any other value")
        parser.add_argument("--yes", "--noinput", action="store_true", help="erase without asking")

    def handle(self, text: str, yes: bool, **options: Any) -> None:
        if len(text.strip()) < forgetting.SHORTEST:
            raise base.wrong_input(_("Give at least four characters: fewer would match other people."))
        matches = forgetting.find(text)
        counts, outside = matches.counts(), matches.outside
        self.list_names(_("These files hold the person. They are not changed: edit or delete them."), outside.files)
        self.list_names(_("These files could not be read, so look into them yourself."), outside.unchecked)
        if not counts:
            self.say(_("Nothing else matches.") if outside.files else _("Nothing matches."))
            return
        self.print_table([_("matches"), _("count")], counts.items())
        for record in matches.records.select_related("funnel").order_by("id")[:SHOWN]:
            self.say(f"  {record.funnel.slug}: {record.key} #{record.revision}")
        self.list_names(
            _("These unread uploads are discarded whole. Upload them again without the person."),
            [upload.name for upload in outside.uploads],
        )
        if not (yes or self.confirmed()):
            raise CommandError(_("Nothing was erased. Answer yes, or add --yes."))
        try:
            forgetting.erase(matches)
        except forgetting.StillRunning:
            raise CommandError(_("One of these records is being handled just now. Try again in a moment.")) from None
        # The address that a form led on to may hold a search for the person.
        Submission.objects.exclude(leads_to="").delete()
        self.say(_("Erased. Source files, backups and what receivers hold are not touched."))

    def list_names(self, heading: str, names: list[str]) -> None:
        if names:
            self.say(heading)
        for name in names:
            self.say(f"  {name}")

    def confirmed(self) -> bool:
        self.say(_("Erase all of this for good? Type yes:"))
        self.stdout.flush()
        return sys.stdin.readline().strip().lower() in ("yes", "y", _("yes"))
