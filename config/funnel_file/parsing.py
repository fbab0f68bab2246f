"""From bytes to dictionaries, lists and text. No scalar is typed here, so `no` and `007` stay what they say."""

import json
from collections.abc import Iterable
from typing import Any

import yaml
from django.utils.translation import gettext as _

from processors import charsets
from processors.forms import SettingsError
from storage.text import storable

SIZE_LIMIT = 2 * 1024 * 1024
NODE_LIMIT = 100_000
_MERGE = "<<"
_NULLS = ("~", "null")


class Text(str):
    """Text for certain, as a word in quotes is. So `"null"` is a value, while a bare `null` counts as left out."""


def is_nothing(value: Any) -> bool:
    return value == "" or (value in _NULLS and not isinstance(value, Text))


def filled(section: dict[str, Any]) -> dict[str, Any]:
    """A key with nothing after it counts as left out. As text, `key: null` would give all records one key."""
    return {name: value for name, value in section.items() if not is_nothing(value)}


def quoted(text: str) -> str:
    return Text(text) if text in _NULLS else text


def parse(content: bytes) -> Any:
    if len(content) > SIZE_LIMIT:
        raise SettingsError(_("The file is over 2 MB, which is too large for a funnel."))
    text = decode(content)
    try:
        if text.lstrip().startswith("{") and (document := _from_json(text)) is not None:
            return document
        root = yaml.compose(text, yaml.BaseLoader)
        return _from_node(root, [NODE_LIMIT]) if root else {}
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        raise _at(mark.line if mark else 0, _not_yaml(error.problem)) from None
    except yaml.YAMLError as error:
        raise SettingsError(_not_yaml(str(error).splitlines()[0])) from None
    except RecursionError:
        raise SettingsError(_("The file is nested too deeply.")) from None


def _not_yaml(problem: str | None) -> str:
    return _("This is not valid YAML: %(problem)s.") % {"problem": problem}


def decode(content: bytes) -> str:
    try:
        return charsets.decode(content).rstrip("\x1a")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start)
        raise _at(line, _("This is not UTF-8 text. Save the file as UTF-8.")) from None


def _from_json(text: str) -> Any:
    """None if it is not JSON: it may still be YAML in braces."""
    try:
        document = json.loads(text, parse_int=str, parse_float=str, parse_constant=str, object_pairs_hook=_unique)
    except json.JSONDecodeError as error:
        try:
            yaml.compose(text, yaml.BaseLoader)
        except yaml.YAMLError:
            if text.lstrip("{ \t\r\n").startswith('"'):
                message = _("This is not valid JSON: %(problem)s.") % {"problem": error.msg}
                raise _at(error.lineno - 1, message) from None
        return None
    return _as_text(document)


def _unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for name, value in pairs:
        if name in mapping:
            raise SettingsError(_("The key “%(name)s” is given twice.") % {"name": name})
        mapping[name] = value
    return mapping


def _as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {_storable_text(name): _as_text(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return [_as_text(inner) for inner in value]
    if isinstance(value, bool):
        return json.dumps(value)
    return "" if value is None else quoted(_storable_text(value))


def _storable_text(text: str) -> str:
    """YAML leaves an escaped emoji in two halves, which no database takes."""
    joined = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    if storable(joined) != joined:
        raise SettingsError(_("%(text)s holds a character that cannot be stored.") % {"text": ascii(joined[:40])})
    return joined


def _from_node(node: yaml.Node, budget: list[int]) -> Any:
    # Aliases can make a small file stand for a huge one.
    budget[0] -= 1
    if budget[0] < 0:
        raise _at(node.start_mark.line, _("The file is nested too deeply."))
    if isinstance(node, yaml.SequenceNode):
        return [_from_node(inner, budget) for inner in node.value]
    if not isinstance(node, yaml.MappingNode):
        is_bare = isinstance(node, yaml.ScalarNode) and not node.style
        return _storable_text(node.value) if is_bare else quoted(_storable_text(node.value))
    merged: dict[str, Any] = {}
    mapping: dict[str, Any] = {}
    for key, inner in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _at(key.start_mark.line, _('Put a template in quotes: "{{ name }}".'))
        if key.value in mapping:
            raise _at(key.start_mark.line, _("The key “%(name)s” is given twice.") % {"name": key.value})
        value = _from_node(inner, budget)
        if key.value == _MERGE and isinstance(value, dict):
            merged |= value
        else:
            mapping[_storable_text(key.value)] = value
    return merged | mapping


def _at(line_index: int, message: str) -> SettingsError:
    return SettingsError(message, _("line %(number)s") % {"number": line_index + 1})
