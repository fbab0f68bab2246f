"""Log lines, as text or JSON: with their run, and without tokens or records' values."""

import json
import logging
import re
import traceback
from datetime import UTC, datetime
from typing import Any

from django import db
from django.core.exceptions import DisallowedHost, ImproperlyConfigured
from django.template import TemplateDoesNotExist

from funnels import log_context

FORMATS = ("text", "json")
LEVELS = ("debug", "info", "warning", "error")
_OURS = ("config", "scheduling", "reliability", "funnels", "processors", "storage")
_HOOK = re.compile(r"(/hooks/)(?!\w+\.py\b)[^\s'\"]+")
_FRAME = re.compile(r'^  File ".+", line \d+, in \S+$', re.MULTILINE)
# These speak of the program or its surroundings. Any other error may quote the value that it met.
_SAFE_TO_QUOTE = (
    db.OperationalError,
    db.InterfaceError,
    DisallowedHost,
    ImportError,
    ImproperlyConfigured,
    NameError,
    TemplateDoesNotExist,
)


def configuration(level: str, form: str) -> dict[str, Any]:
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"safe": {"()": Formatter, "as_json": form == "json"}},
        "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "safe"}},
        # Libraries never go below WARNING: there they log addresses, queries and bodies.
        "root": {"handlers": ["console"], "level": "ERROR" if level == "error" else "WARNING"},
        "loggers": {
            **{name: {"level": level.upper()} for name in _OURS},
            **{name: {"level": "ERROR"} for name in ("axes", "django.request", "urllib3", "waitress.queue")},
            # Without the handlers that Django gives them, which would go round the formatter.
            **{name: {"level": "WARNING", "handlers": [], "propagate": True} for name in ("django", "django.server")},
        },
    }


def describe(error: BaseException) -> str:
    """An error's type, and as much of its message as cannot hold a record or a secret."""
    from processors.failures import Broken

    if isinstance(error, (*_SAFE_TO_QUOTE, Broken)):
        # PostgreSQL quotes the row on later lines, and SQLite after these words.
        detail = str(error).strip().partition("\n")[0].partition(" with text ")[0]
    elif isinstance(error, OSError):
        detail = error.strerror or ""
    else:
        cause = error.__cause__
        detail = getattr(cause, "sqlstate", "") or getattr(cause, "sqlite_errorname", "")
    return type(error).__name__ + (f": {detail}" if detail else "")


def _traceback(error: BaseException | None) -> str:
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return "\n\nWhich led to:\n".join(
        "Traceback (most recent call last):\n" + "".join(traceback.format_tb(each.__traceback__)) + describe(each)
        for each in reversed(chain)
    )


def _message(record: logging.LogRecord) -> str:
    def safe(value: object) -> Any:
        return describe(value) if isinstance(value, BaseException) else value

    text = str(safe(record.msg))
    if record.args:
        text %= tuple(map(safe, record.args)) if isinstance(record.args, tuple) else record.args
    # django-q2 logs a failed task as ready-made text: its name, " - ", the error and the traceback.
    if record.name == "django-q" and (frames := _FRAME.findall(text)):
        kinds = re.findall(r"^  .*\n([\w.]+)(?::|$)", text, re.MULTILINE)
        return "\n".join([text.partition("\n")[0].partition(" - ")[0], *frames, *kinds[-1:]])
    return text


class Formatter(logging.Formatter):
    def __init__(self, as_json: bool = False) -> None:
        super().__init__()
        self.as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).astimezone().isoformat(timespec="milliseconds")
        context = log_context.current.get()
        texts = {"message": _message(record), "traceback": _traceback(record.exc_info[1] if record.exc_info else None)}
        texts = {name: _HOOK.sub(r"\1***", text) for name, text in texts.items() if text}
        if self.as_json:
            return json.dumps({"time": time, "level": record.levelname, "logger": record.name, **context, **texts})
        where = "".join(f" {name}={value}" for name, value in context.items())
        return f"{time} {record.levelname} {record.name}{where}: " + "\n".join(texts.values())
