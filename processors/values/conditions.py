"""Conditions on a record, as rows of field, operator and value."""

import operator
from datetime import tzinfo
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from processors import paths, summaries, variables
from processors.contract import Item
from processors.failures import Invalid, Missing
from processors.fields import RowsField
from processors.forms import SettingsForm, reading_stored
from processors.templates import as_text
from processors.values import dates, numbers
from processors.widgets import Column, split_list

OPERATORS = {
    "eq": _("equals"),
    "ne": _("does not equal"),
    "gt": _("is greater than"),
    "gte": _("is at least"),
    "lt": _("is less than"),
    "lte": _("is at most"),
    "contains": _("contains"),
    "in": _("is one of"),
    "empty": _("is empty"),
    "not_empty": _("is not empty"),
}
_ORDERINGS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
_SIGNS = {"eq": "=", "ne": "≠", "gt": ">", "gte": "≥", "lt": "<", "lte": "≤"}
Condition = dict[str, Any]


class ConditionsForm(SettingsForm):
    match = forms.ChoiceField(
        label=_("Match"), initial="all", choices=[("all", _("All conditions")), ("any", _("Any condition"))]
    )
    conditions = RowsField(
        [
            Column("field", _("Field"), required=True, names_field=True),
            Column("op", _("Operator"), list(OPERATORS.items()), required=True),
            Column("value", _("Value")),
        ],
        label=_("Conditions"),
        help_text=_("A value may be a template. For “is one of”, put commas between the values."),
    )

    def clean_conditions(self) -> list[Condition]:
        conditions: list[Condition] = self.cleaned_data["conditions"]
        for condition in conditions:
            value = condition.get("value", "")
            if condition["op"] in _ORDERINGS and not _can_be_ordered(value):
                raise ValidationError(
                    _("“%(field)s” can be ordered only against a number or a date."), params=condition
                )
            check_threshold(condition)
        return conditions


def _can_be_ordered(value: Any) -> bool:
    """What a template gives is known only once there is a record."""
    return bool("{" in as_text(value) or numbers.readings(value) or dates.readings(value))


def check_threshold(condition: Condition) -> None:
    """Refuse a value with two readings. One that is already stored still works where both give the same answer."""
    problem = _unclear_threshold(condition["field"], condition.get("value", ""))
    if problem and condition["op"] in _ORDERINGS and not reading_stored.get():
        raise ValidationError(problem)


def _unclear_threshold(field: str, value: Any) -> str:
    spellings = [f"{each.normalize():f}" for each in numbers.readings(value)]
    spellings = spellings or [each.isoformat() for each in dates.readings(value)]
    if len(spellings) < 2:
        return ""
    problem = _("The condition on “%(field)s” has “%(value)s”, which has two readings. Write %(one)s or %(other)s.")
    return problem % {"field": field, "value": value, "one": spellings[0], "other": spellings[1]}


def first_deciding(item: Item, config: dict[str, Any], tz: tzinfo) -> tuple[bool, Condition]:
    """Whether the conditions hold, and the one that settled it."""
    settles = config["match"] == "any"
    for condition in config["conditions"]:
        if holds(item, condition, tz) == settles:
            return settles, condition
    return not settles, config["conditions"][-1]


def describe(condition: Condition) -> str:
    return f"{condition['field']} {OPERATORS[condition['op']]} {as_text(condition.get('value', ''))}".strip()


def summary(config: dict[str, Any]) -> str:
    """As in "amount > 1000 and city = Kazan"."""
    said = []
    for condition in config.get("conditions", []):
        op, value = condition["op"], condition.get("value", "")
        values = ", ".join(value) if isinstance(value, list) else as_text(value)
        shown = values if op in _ORDERINGS else summaries.value_of(condition["field"], values)
        said.append(f"{condition['field']} {_SIGNS.get(op, OPERATORS[op])} {shown}".strip())
    word = _("or") if config["match"] == "any" else _("and")
    return f" {word} ".join(said)


def holds(item: Item, condition: Condition, tz: tzinfo) -> bool:
    name, op = condition["field"], condition["op"]
    left = item.fill(name) if "{{" in name else paths.find(item.data, name)
    if left is paths.MISSING and name.startswith("meta."):
        meta = {"vars": variables.current()} if name.startswith("meta.vars.") else item.meta
        left = paths.find(meta, name.removeprefix("meta."))
    if op in ("empty", "not_empty"):
        return paths.is_blank(left) == (op == "empty")
    if left is paths.MISSING:
        raise Missing(_("The field “%(field)s” is missing.") % {"field": name}, name)
    right = item.fill(condition.get("value", ""))
    if op in _ORDERINGS:
        return _ordered(name, left, op, right, tz)
    if op == "in":
        members = right if isinstance(right, list) else split_list(as_text(right))
        return any(same(left, member) for member in members)
    if op == "contains":
        if isinstance(left, list):
            return any(same(member, right) for member in left)
        return as_text(right).casefold() in as_text(left).casefold()
    return same(left, right) == (op == "eq")


def same(left: Any, right: Any) -> bool:
    """Equal as text, ignoring case and outer spaces, or as numbers or dates. `007` is a code, not 7."""
    first, second = as_text(left).strip(), as_text(right).strip()
    if first.casefold() == second.casefold():
        return True
    if numbers.CODE.fullmatch(first) or numbers.CODE.fullmatch(second):
        return False
    number = numbers.number(left)
    if number is not None:
        return number == numbers.number(right)
    days = dates.readings(left)
    return len(days) == 1 and days == dates.readings(right)


def _ordered(name: str, left: Any, op: str, right: Any, tz: tzinfo) -> bool:
    compare = _ORDERINGS[op]
    answers = {compare(a, b) for a in numbers.readings(left) for b in numbers.readings(right)} or {
        compare(dates.as_moment(a, tz), dates.as_moment(b, tz))
        for a in dates.readings(left)
        for b in dates.readings(right)
    }
    if len(answers) == 1:
        return bool(answers.pop())
    values = {"field": name, "left": as_text(left)[:80], "right": as_text(right)[:80]}
    if answers and (problem := _unclear_threshold(name, right)):
        raise Invalid(problem)
    if answers:
        raise Invalid(_("%(field)s: “%(left)s” can be read in two ways. Put a validate step first.") % values)
    raise Invalid(_("%(field)s: “%(left)s” and “%(right)s” are not both numbers or both dates.") % values)
