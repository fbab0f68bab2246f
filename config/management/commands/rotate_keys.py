from typing import Any

from django.core.management.base import CommandParser
from django.utils.translation import gettext as _

from config.management import base
from funnels import sealing
from processors import keyring


class Command(base.Command):
    help = "Encrypt all stored secrets with the first of SLUICE_ENCRYPTION_KEYS, or else with a new key in the home."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--accept-loss", action="store_true", help="go on without the secrets that no key opens")

    def handle(self, accept_loss: bool, **options: Any) -> None:
        done, lost = keyring.rotate(accept_loss=accept_loss)
        sealing.seal_stored()
        said = _("Secrets now encrypted with the first key in %(place)s: %(count)s. Keep a copy of that key.")
        self.say(said % {"count": done, "place": keyring.place()})
        if lost:
            self.say(_("Connections and processors whose secrets must be entered again: %(count)s.") % {"count": lost})
