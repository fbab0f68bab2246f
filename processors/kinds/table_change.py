from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from processors import addresses
from processors.contract import Arrival, EventSource
from processors.kinds.shared.tables import TableField
from processors.models import Table
from processors.sources import SourceForm, repeats_field


class TableChangeForm(SourceForm):
    field_order = ["table", "changes"]

    table = TableField()
    changes = forms.ChoiceField(
        label=_("Start when a row is"),
        initial="any",
        choices=[("any", _("Created or changed")), ("created", _("Created")), ("changed", _("Changed"))],
    )
    # A row that is changed and changed back has changed twice.
    repeats = repeats_field("always")


class TableChange(EventSource):
    name = "table_change"
    title = _("Table change")
    help = _("Starts at once when a person or a funnel creates or changes a row of a built-in table.")
    form = TableChangeForm
    summary_fields = ("table", "changes")

    @classmethod
    def on_save(cls, config: dict[str, Any]) -> dict[str, Any]:
        Table.objects.get_or_create(name=config["table"])
        return config

    @classmethod
    def listens_to(cls, config: dict[str, Any]) -> str:
        return addresses.of_table(config["table"])

    @classmethod
    def wants(cls, config: dict[str, Any], event: Arrival) -> bool:
        return config.get("changes", "any") in ("any", event.meta["change"])
