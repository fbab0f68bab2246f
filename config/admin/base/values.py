"""A record's values, as a person reads and types them."""

import json
import re
from typing import Any

from django import forms

from config.changes import as_text
from storage.text import parse, storable

_LINE_END = re.compile(r"\r\n?")


def as_json(value: Any) -> str:
    return "" if value is None else json.dumps(value, ensure_ascii=False, indent=2)


def as_typed(value: Any) -> str:
    """What a browser sends back for a value that nobody touched."""
    return _LINE_END.sub("\n", storable(as_text(value)))


def field_for(path: tuple[str, ...], value: Any) -> forms.CharField:
    text = as_typed(value)
    widget = forms.Textarea({"rows": 3}) if "\n" in text else forms.TextInput()
    return forms.CharField(label=".".join(path), initial=text, required=False, strip=False, widget=widget)


def like(old: Any, text: str) -> Any:
    """`text` as a number, a flag or a list, if `old` is one and it reads as one. Otherwise it stays text."""
    if old is None or isinstance(old, str):
        return text
    try:
        value = parse(text)
    except (ValueError, ArithmeticError, RecursionError):
        return text
    return value if type(value) is type(old) or {type(value), type(old)} == {int, float} else text


def put(data: Any, path: tuple[str, ...], value: Any) -> Any:
    if not path:
        return value
    if isinstance(data, list):
        return [put(old, path[1:], value) if str(index) == path[0] else old for index, old in enumerate(data)]
    return {**data, path[0]: put(data[path[0]], path[1:], value)}
