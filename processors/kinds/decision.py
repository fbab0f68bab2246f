from typing import Any

from django.utils.translation import gettext_lazy as _

from processors.contract import Item, Outcome, Step
from processors.values import conditions


class Decision(Step):
    name = "decision"
    title = _("Decision")
    help = _("Sends each record to Yes or No. A record on a branch with no step is filtered out.")
    form = conditions.ConditionsForm
    instant = True
    decides = True
    reads_named_fields = True

    @classmethod
    def summary(cls, config: dict[str, Any]) -> str:
        return conditions.summary(config)

    def handle(self, item: Item) -> Outcome:
        holds, _condition = conditions.first_deciding(item, self.config, self.context.zone)
        return Outcome(branch="yes" if holds else "no")
