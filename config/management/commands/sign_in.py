from typing import Any

from django.contrib.auth.models import User
from django.core.management.base import CommandParser
from django.utils.translation import gettext as _

from config.management import base
from config.people import lockouts, two_steps
from storage.text import storable


class Command(base.Command):
    help = "Let a person back in: end their lock-out, or remove the authenticator app of a lost phone."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("action", choices=["unlock", "remove-app"])
        parser.add_argument("name", metavar="USER")

    def handle(self, action: str, name: str, **options: Any) -> None:
        user = User.objects.filter(username=storable(name)).first()
        if user is None:
            raise base.wrong_input(_("There is no user “%(name)s”.") % {"name": name})
        if action == "unlock":
            lockouts.unlock(user)
            self.say(_("“%(name)s” can try to sign in again.") % {"name": user})
        elif two_steps.remove_lost(user):
            self.say(_("The app of “%(name)s” is removed.") % {"name": user})
        else:
            self.say(_("“%(name)s” has no authenticator app.") % {"name": user})
