from typing import Any

from django.utils.translation import gettext_lazy as _

from processors import summaries
from processors.contract import Item, Outcome, Step
from processors.failures import Invalid, WrongResult
from processors.values import conditions


class Check(Step):
    name = "check"
    title = _("Check")
    help = _("Passes on the records for which its conditions hold. The others are queued as a wrong result.")
    form = conditions.ConditionsForm
    instant = True

    @classmethod
    def summary(cls, config: dict[str, Any]) -> str:
        return summaries.titled(cls.title, conditions.summary(config))

    def handle(self, item: Item) -> Outcome:
        try:
            holds, deciding = conditions.first_deciding(item, self.config, self.context.zone)
        except Invalid as failure:
            # A result that lacks the field is a wrong result too.
            raise WrongResult(_("The check cannot be made. %(error)s") % {"error": failure.message}) from None
        if holds:
            return Outcome()
        failed = self.config["conditions"] if self.config["match"] == "any" else [deciding]
        described = "; ".join(map(conditions.describe, failed))
        raise WrongResult(_("This does not hold: %(conditions)s.") % {"conditions": described})
