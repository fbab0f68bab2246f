from typing import Any

from django.contrib.auth.models import User
from django.core.management.base import CommandParser
from django.utils.translation import gettext as _

from config.ids import as_id
from config.management import base
from config.models import MOST_TOKEN_DAYS, ApiToken
from storage.text import storable


class Command(base.Command):
    help = "Make, list or revoke the tokens with which scripts call the API."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("action", choices=["create", "list", "revoke"])
        parser.add_argument(
            "subject", nargs="?", default="", metavar="USER|ID", help="whose to create; which to revoke"
        )
        parser.add_argument("--name", default="", metavar="TEXT", help="which script it is for")
        parser.add_argument("--days", type=int, metavar="N", help="it expires after that many; never by default")
        base.add_json(parser)

    def handle(self, action: str, subject: str, name: str, days: int | None, json: bool, **options: Any) -> None:
        if action == "create":
            if not (user := User.objects.filter(username=storable(subject), is_active=True).first()):
                raise base.wrong_input(_("There is no user “%(name)s”.") % {"name": subject})
            if days is not None and not 1 <= days <= MOST_TOKEN_DAYS:
                raise base.wrong_input(_("--days needs a number from 1 to %(most)s.") % {"most": MOST_TOKEN_DAYS})
            self.say(ApiToken.issue(user, storable(name)[:100], days))
        elif action == "revoke":
            if not (token := ApiToken.objects.filter(pk=as_id(subject)).first()):
                raise base.wrong_input(
                    _("There is no token “%(id)s”. `api_token list` shows their ids.") % {"id": subject}
                )
            token.revoke()
            self.say(_("The token has been revoked."))
        else:
            rows = [as_json(token) for token in ApiToken.objects.select_related("user").order_by("pk")]
            if json:
                self.print_json(rows)
                return
            header = ["id", _("user"), _("name"), _("expires"), _("last used"), ""]
            self.print_table(header, ([value or "" for value in row.values()] for row in rows))


def as_json(token: ApiToken) -> dict[str, Any]:
    times = {name: getattr(token, name) for name in ("expires_at", "used_at")}
    return {
        "id": token.pk,
        "user": token.user.get_username(),
        "name": token.name,
        **{name: moment and moment.isoformat(timespec="seconds") for name, moment in times.items()},
        "problem": token.problem,
    }
