"""What changed between two versions of a funnel, setting by setting."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext as _

from funnels.models import Version
from processors.key_spotting import MASK
from storage.text import dumps


@dataclass
class Part:
    """The passport, the schedule or one processor. A row is a setting with its old and new value."""

    title: str
    added: bool
    removed: bool
    rows: list[tuple[str, str, str]]


def between(before: Version | None, after: Version) -> list[Part]:
    old, new = _parts(before) if before else {}, _parts(after)
    found = []
    for identity, (title, _settings) in (old | new).items():
        was, now = (dict(_flat(side[identity][1])) if identity in side else {} for side in (old, new))
        rows = [(name, was.get(name, ""), now.get(name, "")) for name in was | now if was.get(name) != now.get(name)]
        if before and isinstance(identity, int):
            rows += _changed_secrets(before.keys_of(identity), after.keys_of(identity))
        if rows:
            found.append(Part(title, identity not in old, identity not in new, rows))
    return found


def _changed_secrets(was: dict[str, str], now: dict[str, str]) -> list[tuple[str, str, str]]:
    settings = dict.fromkeys(place.partition(":")[0] for place in was if was[place] != now.get(place, was[place]))
    return [(f"config.{setting}", MASK, _("another %(secret)s") % {"secret": MASK}) for setting in settings]


def _parts(version: Version) -> dict[object, tuple[str, dict[str, Any]]]:
    """Processors go by id, so a rename is one changed setting."""
    passport = {name: value for name, value in version.document.items() if name != "format"}
    processors, schedule = passport.pop("processors"), passport.pop("schedule", None)
    parts: dict[object, tuple[str, dict[str, Any]]] = {"passport": (_("Passport"), passport)}
    if schedule:
        parts["schedule"] = (_("Schedule"), schedule)
    for each in processors:
        parts[version.processor_ids[each["name"]]] = (_("Processor “%(name)s”") % {"name": each["name"]}, each)
    return parts


def _flat(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        elif value not in ("", None, []):
            yield f"{prefix}{name}", ", ".join(map(_text, value)) if isinstance(value, list) else _text(value)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else dumps(value)
