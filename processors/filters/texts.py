"""Filters for JSON text, hashes and HTML."""

import hashlib
import hmac
from typing import Any

from django.utils.translation import gettext as _
from liquid.filter import string_filter
from liquid.utils.html import StripParser

from processors.failures import Invalid
from processors.filters import limits
from processors.filters.limits import Filter, check_size
from processors.filters.values import JsonText, as_text, shown
from storage.text import dumps, parse


def json(value: Any) -> str:
    return JsonText(dumps(value))


def parse_json(value: Any) -> Any:
    text = as_text(value)
    check_size(len(text))
    try:
        return parse(text)
    except (ValueError, ArithmeticError, RecursionError):
        raise Invalid(_("“%(value)s” is not JSON.") % shown(value)) from None


def _bytes(value: Any) -> bytes:
    return as_text(value).encode()


def _hashing(algorithm: str) -> Filter:
    return lambda value: hashlib.new(algorithm, _bytes(value), usedforsecurity=False).hexdigest()


def hmac_sha256(value: Any, key: Any) -> str:
    return hmac.new(_bytes(key), _bytes(value), "sha256").hexdigest()


class _TimedStripper(StripParser):
    """Python's parser reads to the end of the text again for each tag that is left open."""

    def __init__(self) -> None:
        super().__init__()
        self.deadline = limits.new_deadline()

    def handle_data(self, data: str) -> None:
        limits.check_time(self.deadline)
        super().handle_data(data)


@string_filter
def strip_html(text: str) -> str:
    """Gives what Liquid's own does, so keys use it too."""
    if "<" not in text or ">" not in text:
        return text
    stripper = _TimedStripper()
    try:
        stripper.feed(text)
        stripper.close()
    except AssertionError as error:
        # How the parser refuses a section such as `<![x]>`.
        raise ValueError(error) from None
    return stripper.get_data()


FILTERS: dict[str, Filter] = {
    "json": json,
    "parse_json": parse_json,
    "md5": _hashing("md5"),
    "sha1": _hashing("sha1"),
    "sha256": _hashing("sha256"),
    "sha512": _hashing("sha512"),
    "hmac_sha256": hmac_sha256,
}
