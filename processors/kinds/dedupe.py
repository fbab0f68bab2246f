from collections.abc import Sequence
from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from processors.contract import Item, LocalStep, Outcome
from processors.fields import TemplateField
from processors.forms import SettingsForm
from processors.kinds.shared import cache
from processors.values import spans
from processors.values.matching import likeness
from storage.text import digest


class DedupeForm(SettingsForm):
    by = TemplateField(
        label=_("Same if this is equal"),
        help_text=_("Such as {{ phone }}. Case, spaces and the spelling of a phone number do not matter."),
    )
    within = forms.CharField(
        label=_("Within"),
        required=False,
        help_text=_("Such as 1h or 30d, from the record that passed. If empty, 400 days."),
    )

    def clean_within(self) -> str:
        text = str(self.cleaned_data["within"])
        spans.parse(text)
        return text


class Dedupe(LocalStep):
    name = "dedupe"
    title = _("Drop repeats")
    help = _("Lets the first record with each value through, and filters out the rest. An empty value always passes.")
    form = DedupeForm
    summary_fields = ("by", "within")
    instant = True
    key_settings = ("by",)

    @classmethod
    def settings_warnings(cls, config: dict[str, Any]) -> list[str]:
        if config.get("within") and not spans.parse(config["within"]):
            return [str(_("A time of zero counts as none, so repeats are dropped for 400 days."))]
        return []

    def handle(self, item: Item) -> Outcome:
        # Rendered here too, so that a missing field fails this record and not the batch.
        self._mark(item)
        return Outcome()

    def store(self, items: Sequence[Item], outcomes: Sequence[Outcome]) -> None:
        marks = [self._mark(item) for item in items]
        seen = set(cache.recall(marks, spans.parse(self.config["within"])))
        new: set[str] = set()
        # A replay must not give another answer only because `within` has run out since.
        replayed = [mark for mark, item in zip(marks, items, strict=True) if item.before]
        ever_seen = set(cache.recall(replayed)) if replayed else set()
        for item, mark, outcome in zip(items, marks, outcomes, strict=True):
            if item.before == "passed":
                if mark and mark not in ever_seen:
                    new.add(mark)
            elif mark in seen or mark in new or (item.before and mark in ever_seen):
                outcome.filtered, outcome.note = True, str(_("An earlier record had the same value."))
            elif mark:
                new.add(mark)
        cache.remember(dict.fromkeys(new))

    def _mark(self, item: Item) -> str:
        value = likeness(item.key_text(self.config["by"]))
        return digest("dedupe", self.context.processor_id, value) if value else ""
