"""Filling `${NAME}` from the environment. It is done after parsing, so that a value can never change the structure."""

import re
from collections.abc import Mapping
from typing import Any

from django.utils.translation import gettext as _

from config.funnel_file import parsing
from processors.forms import SettingsError
from processors.variables import NAME
from storage.text import storable

# `$${NAME}` stands for the text `${NAME}`.
_PLACE = re.compile(rf"\$(\$?)\{{({NAME})\}}")


def expand(document: Any, environment: Mapping[str, str]) -> Any:
    missing: dict[str, None] = {}

    def value_of(place: re.Match[str]) -> str:
        if place[1]:
            return place[0][1:]
        # An empty one would count as left out, and the setting would take its default in silence.
        if not environment.get(place[2]):
            missing[place[2]] = None
        return storable(environment.get(place[2], ""))

    def filled(value: Any) -> Any:
        if isinstance(value, dict):
            return {filled(name): filled(inner) for name, inner in value.items()}
        if isinstance(value, list):
            return [filled(inner) for inner in value]
        return parsing.quoted(_PLACE.sub(value_of, value)) if _PLACE.search(value) else value

    expanded = filled(document)
    if missing:
        raise SettingsError(_("The environment has no value for: %(names)s.") % {"names": ", ".join(missing)})
    return expanded
