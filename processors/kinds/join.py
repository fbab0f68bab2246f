from django import forms
from django.utils.translation import gettext_lazy as _

from processors import paths
from processors.contract import Item, Outcome
from processors.fields import MappingField
from processors.forms import SettingsForm
from processors.gathering import Joining
from processors.paths import Data


class JoinForm(SettingsForm):
    # Django moves a form's fields out of its class, so the method of this name is still there.
    split = forms.CharField(  # type: ignore[assignment]
        label=_("Split"), help_text=_("The name of the step that split the record.")
    )
    save_as = forms.CharField(label=_("Save the parts as"), initial="parts")
    each = MappingField(
        label=_("Fields of each part"),
        nested=True,
        required=False,
        help_text=_("If empty, each part is kept whole, with the record's other fields."),
    )


class Join(Joining):
    name = "join"
    title = _("Join the parts")
    help = _(
        "Gives the record as it reached a split, with its parts in order. Filtered parts are left out. "
        "A part that waits, or is in the queue, holds the record."
    )
    form = JoinForm
    summary_fields = ("split",)
    second_input = "split"

    def handle(self, item: Item) -> Outcome:
        return Outcome(item.fill(self.config["each"]) if self.config["each"] else None)

    def whole(self, item: Item, shares: list[Data]) -> Data:
        return paths.replaced(item.data, self.config["save_as"], shares)
