"""What a step asked of a record, and the values that it looked at. It is worked out when a trace is read."""

import re
from datetime import datetime, tzinfo
from typing import Any, NamedTuple

from django.utils.translation import gettext as _

from funnels import parcels
from funnels.models import Branch, State
from funnels.trace import Stop
from processors import paths, variables
from processors.contract import Item
from processors.failures import Failure
from processors.kinds.lookup import Lookup
from processors.templates import as_text, local_time, templates_in
from processors.values import conditions
from reliability.evidence.past import Past

# A template with one of these may give something else today than it gave then.
_CHANGEABLE = re.compile(r"\bmeta\W+vars\b|\{[{%][^}]*\b(?:now|today)\b")


class Tested(NamedTuple):
    condition: str
    # By the name of each field or template in the condition. None stands for a field that is not there.
    values: dict[str, Any]
    # None if that can no longer be told.
    holds: bool | None


class Decision(NamedTuple):
    match: str
    conditions: list[Tested]


def of_stop(stop: Stop, past: Past, moment: datetime) -> Decision | None:
    """`moment` is when its run read the step's settings."""
    packet, zone = stop.packet, past.funnel.zone
    traits = packet.processor.traits
    if not (issubclass(traits.form, conditions.ConditionsForm) or issubclass(traits, Lookup)):
        return None
    passed = packet.state in (State.DONE, State.FILTERED)
    config = past.step(packet.processor, moment).get("config")
    if not (config and (passed or packet.state in (State.QUEUED, State.DIVERTED))):
        return None
    item = parcels.item_of_record(packet.record, stop.data or {}, packet.part)
    answer = packet.branch != Branch.NO if passed else None
    with local_time(zone):
        if "conditions" in config:
            return _of_conditions(config, item, answer, past.values(moment), zone)
        if not traits.decides_with(config):
            return None
        asked = _("The table %(table)s has a row for %(value)s") % config
        return Decision("all", [Tested(asked, _filled(config["value"], item, past.values(moment)), answer)])


def _of_conditions(
    config: dict[str, Any], item: Item, answer: bool | None, past_values: dict[str, str], zone: tzinfo
) -> Decision:
    match, rows = config.get("match", "all"), config["conditions"]
    verdicts = [_verdict(row, item, zone) for row in rows]
    if answer is not None:
        verdicts = _in_line_with(answer, match, verdicts)
    tested = []
    for row, verdict in zip(rows, verdicts, strict=True):
        values = _looked_at(row["field"], item, past_values) | _filled(row.get("value", ""), item, past_values)
        tested.append(Tested(conditions.describe(row), values, verdict))
    return Decision(match, tested)


def _in_line_with(answer: bool, match: str, verdicts: list[bool | None]) -> list[bool | None]:
    """The step's answer is a fact, while the verdicts have been worked out again since."""
    # A single condition with this verdict decides the whole.
    deciding = match == "any"
    if answer != deciding:
        return [answer] * len(verdicts)
    if deciding in verdicts:
        return verdicts
    unknown = verdicts.count(None)
    if unknown == 1:
        return [answer if each is None else each for each in verdicts]
    # With none unknown, they contradict the answer, and none can be trusted.
    return verdicts if unknown else [None] * len(verdicts)


def _verdict(condition: conditions.Condition, item: Item, zone: tzinfo) -> bool | None:
    if _CHANGEABLE.search(f"{condition['field']} {as_text(condition.get('value', ''))}"):
        return None
    try:
        return conditions.holds(item, condition, zone)
    except Failure:
        return None


def _looked_at(name: str, item: Item, past_values: dict[str, str]) -> dict[str, Any]:
    if "{{" in name:
        return _filled(name, item, past_values)
    value = paths.find(item.data, name)
    if value is paths.MISSING and name.startswith("meta."):
        value = paths.find({**item.meta, "vars": past_values}, name.removeprefix("meta."))
    return {name: None if value is paths.MISSING else value}


def _filled(source: Any, item: Item, past_values: dict[str, str]) -> dict[str, Any]:
    """What a template gave. Where that cannot be had again, the values that went into it."""
    text = as_text(source)
    if "{{" not in text and "{%" not in text:
        return {}
    if _CHANGEABLE.search(text):
        named = {name for each in templates_in(source) for name in each.fields}
        used = {f"meta.vars.{name}": past_values.get(name) for name in variables.used_in([source])}
        return {name: value for name, value in item.data.items() if paths.fold(name) in named} | used
    try:
        return {text: item.fill(source)}
    except Failure:
        return {text: None}
