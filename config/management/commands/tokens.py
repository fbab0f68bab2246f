from typing import Any

from django.core.management.base import CommandParser
from django.utils.translation import gettext as _

from config.management import base
from funnels import tokens


class Command(base.Command):
    help = "Show the tokens that a funnel has spent, by day, with their price."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("slug")
        base.add_json(parser)

    def handle(self, slug: str, json: bool, **options: Any) -> None:
        funnel = base.find_funnel(slug)

        def priced(count: int) -> dict[str, Any]:
            return {"tokens": count, "price": str(tokens.price(funnel, count))}

        totals = funnel.totals.filter(tokens__gt=0).order_by("day")
        days = [{"date": total.day.isoformat(), **priced(total.tokens)} for total in totals]
        overall = priced(tokens.spent(funnel))
        if json:
            self.print_json({**overall, "daily_budget": funnel.daily_budget, "days": days})
        else:
            rows = [*(list(day.values()) for day in days), [_("total"), *overall.values()]]
            self.print_table([_("day"), _("tokens"), _("price")], rows)
