"""Telling a 200 that says "no" from one that holds ordinary data."""

import re
from typing import Any

from processors import paths
from processors.paths import Data
from processors.templates import as_text

_SUCCESS_FIELDS = ("ok", "success", "successful", "succeeded")
_ERROR_FIELDS = ("error", "errors", "errcode", "errorcode", "errormessage", "errormessages")
_STATUS_FIELDS = ("status", "result")
_NO_ERROR = ("", "0", "200", "201", "false", "no", "none", "null", "ok", "success")
_NOT_FOUND = re.compile(r"(record.?)?not.?found\.?", re.IGNORECASE)


def complaints(content: Any, sent: Any = None) -> Data:
    """The fields of a reply that say that the call failed. `sent` is what a call that writes has sent."""
    if isinstance(content, list) and len(content) == 1 and isinstance(sent, dict):
        content = content[0]
    if not isinstance(content, dict):
        return {}
    found = {
        name: value
        for name, value in content.items()
        if _complains(name, value, content) and not _is_echo(name, content, sent)
    }
    return {} if found and _is_record(content, sent) else found


def say_not_found(found: Data) -> bool:
    return any(isinstance(value, str) and _NOT_FOUND.fullmatch(value) for value in found.values())


def _complains(name: str, value: Any, content: Data) -> bool:
    name = paths.fold(name).replace(" ", "")
    if name in _SUCCESS_FIELDS:
        return as_text(value).lower() in ("false", "0")
    if name in _ERROR_FIELDS:
        leaves = [leaf for _path, leaf in paths.leaves(value) if not paths.is_blank(leaf)]
        # A list of errors may hold only the places of the rows that failed, such as [0].
        listed = isinstance(value, list) and bool(leaves)
        return listed or any(as_text(leaf).strip().lower() not in _NO_ERROR for leaf in leaves)
    if name in _STATUS_FIELDS and isinstance(value, str):
        # A payment or a job that has an id may well have failed, while the call about it has not.
        return value.lower() == "error" or (value.lower() in ("fail", "failed", "failure") and not _has_id(content))
    return False


def _has_id(content: Data) -> bool:
    # In JSON-RPC the id is the call's, and comes with errors too.
    return "jsonrpc" not in content and not paths.is_blank(paths.child(content, "id"))


def _is_record(content: Data, sent: Any) -> bool:
    """The reply is a whole stored record, so a field called `error` is the record's own."""
    if sent is None:
        return _has_id(content)
    names = [name for name in sent if name != "id"] if isinstance(sent, dict) else []
    return _has_id(content) and len(names) > 1 and all(_came_back(name, content, sent) for name in names)


def _is_echo(name: str, content: Data, sent: Any) -> bool:
    """The field came back as it was sent. A bare {"ok": false} is an answer, whatever the record holds."""
    if not isinstance(sent, dict) or not _came_back(name, content, sent):
        return False
    others = [other for other in sent if paths.fold(other) != paths.fold(name)]
    return _has_id(content) or not others or any(_came_back(other, content, sent) for other in others)


def _came_back(name: str, content: Data, sent: Data) -> bool:
    ours, theirs = paths.child(sent, name), paths.child(content, name)
    return paths.MISSING not in (ours, theirs) and as_text(ours).casefold() == as_text(theirs).casefold()
