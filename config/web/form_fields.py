"""The flat fields of a posted form, as a nested record."""

import re
from collections.abc import Iterable
from typing import Any

from django.utils.translation import gettext as _

from config.web.bodies import DEEPEST, Unreadable
from processors import kept_files
from processors.kept_files import File
from processors.paths import Data

_BRACKETED = re.compile(r"([^\[\]]+)((?:\[[^\[\]]*\])+)")


class _Branch(dict[str, Any]):
    """An object that the fields' names have made, unlike one that is a field's value."""


def nest(pairs: Iterable[tuple[str, Any]]) -> Data:
    """`a[b]=1` is an object, `a[]=1` and a repeated `a` are lists. No value is ever dropped."""
    root: Data = {}
    for name, value in pairs:
        match = _BRACKETED.fullmatch(name)
        path = [match[1], *match[2][1:-1].split("][")] if match else [name]
        if len(path) > DEEPEST:
            raise Unreadable(_("A record is nested more than 32 deep."))
        branch = root
        for depth, step in enumerate(path):
            step = step or (str(len(branch)) if depth else step)
            if depth == len(path) - 1:
                _put(branch, step, value)
            else:
                if not isinstance(branch.setdefault(step, _Branch()), _Branch):
                    branch[step] = _Branch({"0": branch[step]})
                branch = branch[step]
    return {name: _finished(value) for name, value in root.items()}


def _put(branch: Data, name: str, value: Any) -> None:
    if name not in branch:
        branch[name] = value
        return
    if not isinstance(branch[name], _Branch):
        branch[name] = _Branch({"0": branch[name]})
    _put(branch[name], str(len(branch[name])), value)


def _finished(value: Any) -> Any:
    """Numbered branches become lists. Files are stored only now, when nothing is left that could refuse the post."""
    if isinstance(value, File):
        return kept_files.keep(value.name, value.type, value.content)
    if not isinstance(value, _Branch):
        return value
    members = {name: _finished(inner) for name, inner in value.items()}
    return list(members.values()) if list(members) == [str(n) for n in range(len(members))] else members
