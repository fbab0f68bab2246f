"""Keys that were typed into an address or a header.

The stored settings have `<secret>` in a key's place, and the key is sealed under that place's name. It is put back,
letter for letter, before a kind sees its settings, so requests and hashes are those of the text as it was typed.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

from django import forms

from processors import key_spotting
from processors.key_spotting import MASK, Part, Span

Keys = dict[str, str]
Form = type[forms.Form]


@dataclass(frozen=True)
class Place:
    """One `<secret>` in the settings."""

    # What its key is sealed under. This is stored, so its form must not change.
    name: str
    setting: str
    # As a person knows it: `api_key=<secret>`, or `Authorization: Bearer <secret>`.
    label: str


@dataclass(frozen=True)
class _Text:
    """An address, or one header's value."""

    setting: str
    header: str
    value: str

    def parts(self) -> list[Part]:
        if self.header:
            return list(key_spotting.header_parts(self.header, self.value))
        return list(key_spotting.address_parts(self.value))

    def places(self) -> list[Place]:
        masks = list(self._masks())
        spots = [spot for spot, _label in masks]
        places = []
        for index, (spot, label) in enumerate(masks):
            # With the count in the name, taking one of two keys out cannot give its value to the other.
            number = f"{spots[: index + 1].count(spot)}/{spots.count(spot)}"
            places.append(Place(f"{self.setting}:{self.header.lower()}{spot}:{number}", self.setting, label))
        return places

    def _masks(self) -> Iterator[tuple[str, str]]:
        """For each `<secret>`: the `Part.place` that it stands in, and its label."""
        parts = self.parts()
        so_far = ""
        for piece in self.value.split(MASK)[:-1]:
            so_far += piece
            part = next((each for each in parts if each.start <= len(so_far) < each.end), Part("", 0, 0))
            so_far += MASK
            parameter = part.place[1:]
            label = f"{parameter}={so_far[part.start :]}" if parameter else so_far
            yield part.place, f"{self.header}: {so_far}" if self.header else label


def among(secrets: Mapping[str, str]) -> Keys:
    """Those of the sealed values that are keys of this sort. The others go under the names of settings."""
    return {name: value for name, value in secrets.items() if ":" in name}


def places(form: Form, config: Mapping[str, Any]) -> list[Place]:
    return [place for text in _texts(form, config) for place in text.places()]


def hide(form: Form, config: Mapping[str, Any], known: Mapping[str, str]) -> tuple[dict[str, Any], Keys]:
    """The settings with no key in the open, and their keys. A `<secret>` that is there already takes a `known` one."""
    keys: Keys = {}

    def hidden(text: _Text) -> str:
        typed = [span for part in text.parts() for span in key_spotting.keys_in(text.value, part)]
        masked, values = _masked(text.value, typed)
        for place, value in zip(_Text(text.setting, text.header, masked).places(), values, strict=True):
            if value or place.name in known:
                keys[place.name] = value or known[place.name]
        return masked

    return _changed(form, config, hidden), keys


def _masked(text: str, spans: list[Span]) -> tuple[str, list[str]]:
    """`text` with MASK over each span, and what each MASK in it hides: nothing, if it was there already."""
    masked, done = "", 0
    values: list[str] = []
    for start, end in [*spans, (len(text), len(text))]:
        between = text[done:start]
        masked += between
        values += [""] * between.count(MASK)
        if end > start:
            masked += MASK
            values.append(text[start:end])
        done = end
    return masked, values


def reveal(form: Form, config: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    """The settings as they were typed. A key that is not among `keys` stays `<secret>`."""

    def revealed(text: _Text) -> str:
        first, *others = text.value.split(MASK)
        return first + "".join(
            keys.get(each.name, MASK) + rest for each, rest in zip(text.places(), others, strict=True)
        )

    return _changed(form, config, revealed) if keys else dict(config)


def out_of_link(link: str, keys: Mapping[str, str]) -> str:
    """For a link that a service gave, and that is stored: each key in it gives way to a name."""
    names: dict[str, str] = {}
    for name, key in keys.items():
        names |= dict.fromkeys([quote(unquote(key), safe=""), unquote(key), key], f"<{name}>")
    spellings = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(spellings, lambda found: names[found[0]], link) if names else link


def into_link(link: str, keys: Mapping[str, str]) -> str:
    for name, key in keys.items():
        link = link.replace(f"<{name}>", key)
    return link


def _texts(form: Form, config: Mapping[str, Any]) -> Iterator[_Text]:
    for setting, field in form.base_fields.items():
        value, holds = config.get(setting), getattr(field, "may_hold_keys", "")
        if holds == "address" and isinstance(value, str):
            yield _Text(setting, "", value)
        elif holds == "headers" and isinstance(value, dict):
            yield from (_Text(setting, name, text) for name, text in value.items() if name and isinstance(text, str))


def _changed(form: Form, config: Mapping[str, Any], change: Callable[[_Text], str]) -> dict[str, Any]:
    result = dict(config)
    for text in _texts(form, config):
        value = change(text)
        result[text.setting] = {**result[text.setting], text.header: value} if text.header else value
    return result
