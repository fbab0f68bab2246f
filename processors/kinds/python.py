from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from processors import summaries, variables
from processors.contract import Item, Outcome, Step
from processors.failures import Broken
from processors.forms import SettingsForm, reading_stored
from processors.sandbox import program, results
from storage.text import dumps

LONGEST_CODE = 50_000
LONGEST_NOTE = 300
# The most that go to the sandbox in one call: records, and characters of their JSON.
MOST_TOGETHER, LARGEST_TOGETHER = 200, 256 * 1024
# A batch's results stay in the worker until it is settled. It ends once they are this long as JSON.
LARGEST_BATCH = 8 * 1024 * 1024


class PythonForm(SettingsForm):
    code = forms.CharField(
        label=_("Code"),
        max_length=LONGEST_CODE,
        # Blank lines at the top stay, so that an error's line number is the one in the editor.
        strip=False,
        widget=forms.Textarea({"rows": 14, "class": "code", "spellcheck": "false", "wrap": "off"}),
        help_text=_(
            "It sees record and meta. Its last expression is the new data, such as {**record, 'paid': True}, "
            "or None to filter the record out."
        ),
    )

    def clean_code(self) -> str:
        code = str(self.cleaned_data["code"])
        try:
            ready = program.read(code)
            if not reading_stored.get():
                from processors.sandbox import process

                process.check(ready)
        except (program.BadCode, Broken) as error:
            raise ValidationError(str(error)) from None
        return code


class Python(Step):
    name = "python"
    title = _("Python code")
    help = _("Changes or filters each record with your own code, in a sandbox with no files or network.")
    form = PythonForm

    _coming: Sequence[Item] = ()
    _batch_length = 0

    @classmethod
    def summary(cls, config: dict[str, Any]) -> str:
        # Its opening comment, but no code, which may hold a key.
        lines = config["code"].strip().splitlines()
        if lines[0].startswith("#") and not set(lines[0]) & set("='\""):
            return summaries.titled(cls.title, lines[0].lstrip("# "))
        return summaries.titled(cls.title, _("lines: %(count)s") % {"count": len(lines)})

    def begin_batch(self, items: Sequence[Item]) -> None:
        self._coming = items if self._program.is_stateless and len(items) > 1 else ()
        self._places = {id(item): place for place, item in enumerate(self._coming)}
        # By an item's id, what it got when it was run together with an earlier one.
        self._answers: dict[int, results.Answer | None] = {}
        self._batch_length, self.batch_is_full = 0, False

    def handle(self, item: Item) -> Outcome:
        printed = _Printed()
        answer = self._together(item) or self._alone(item, printed)
        self._batch_length += len(answer)
        self.batch_is_full = self._batch_length > LARGEST_BATCH
        data = results.data_of(answer, item.data)
        if data is None:
            return Outcome(filtered=True, note=printed.note or gettext("The code gave None."))
        return Outcome(data, note=printed.note)

    @cached_property
    def _program(self) -> program.Program:
        return program.read(self.config["code"])

    def _given(self, item: Item) -> str:
        # The values are written out again for every record, so only code that mentions them gets them.
        named = {"vars": variables.current()} if "vars" in self.config["code"] else {}
        return dumps([item.data, {**item.meta, **named}])

    def _alone(self, item: Item, printed: "_Printed") -> results.Answer:
        from processors.sandbox import process

        return process.run_alone(self._program, self._given(item), self.context.zone, printed.add)

    def _together(self, item: Item) -> results.Answer | None:
        """Runs the code for `item` and for those that follow it, unless that has been done."""
        if not self._coming or id(item) not in self._places:
            return None
        if id(item) not in self._answers:
            from processors.sandbox import process

            start = self._places[id(item)]
            items = self._coming[start : start + MOST_TOGETHER]
            answers = process.run_together(self._program, _as_many_as_fit(map(self._given, items)), self.context.zone)
            self._answers = dict(zip(map(id, items), answers, strict=False))
        return self._answers[id(item)]


class _Printed:
    """The start of what the code printed, for the record's trace."""

    text = ""

    def add(self, _stream: str, text: str) -> None:
        self.text = (self.text + text)[:LONGEST_NOTE]

    @property
    def note(self) -> str:
        return gettext("Printed: %(text)s") % {"text": " ".join(self.text.split())} if self.text else ""


def _as_many_as_fit(given: Iterable[str]) -> list[str]:
    texts, size = [], 0
    for text in given:
        texts.append(text)
        size += len(text)
        if size > LARGEST_TOGETHER:
            break
    return texts
