"""Text and JSON in a form that both databases keep unchanged."""

import hashlib
import json
import re
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from typing import Any

import orjson

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_encode = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), allow_nan=False, default=str, check_circular=False
).encode
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=str, check_circular=False).encode
_decode = json.JSONDecoder().raw_decode
# orjson is five times as fast, and spells these as the standard library does. Stored hashes depend on the spelling.
_SPELT_ALIKE = frozenset([str, int, bool, type(None)])


def storable(text: str) -> str:
    """`text` with U+FFFD in place of NUL and lone surrogates, which a text column refuses."""
    return text if text.isprintable() else _UNSTORABLE.sub("\ufffd", text)


def _flat_json(value: Any, option: int = 0) -> str:
    """The JSON of a flat record. Nothing for any other value."""
    if type(value) is not dict or not _SPELT_ALIKE.issuperset(map(type, value.values())):
        return ""
    try:
        return orjson.dumps(value, option=option).decode()
    except TypeError:
        return ""


def canonical(value: Any) -> str:
    """For hashing: with sorted names, and in ASCII."""
    text = _flat_json(value, orjson.OPT_SORT_KEYS)
    return text if text and text.isascii() and "\x7f" not in text else _canonical(value)


def dumps(value: Any) -> str:
    text = _flat_json(value)
    if text:
        return text
    try:
        text = _encode(value)
    except ValueError:
        text = _encode(parse(json.dumps(value, default=str)))
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def as_stored(value: Any) -> tuple[str, Any]:
    """Its JSON, and what `loads` would give for that."""
    text = _flat_json(value)
    if text:
        return text, value
    text = dumps(value)
    return text, loads(text)


def loads(text: str) -> Any:
    """What `dumps` wrote."""
    return _decode(text)[0]


def parse(text: str | bytes) -> Any:
    """JSON from outside. NaN, and numbers that a float would round, stay text."""
    return json.loads(text, parse_float=_exact, parse_constant=str)


def _exact(number: str) -> float | str:
    value = float(number)
    try:
        return value if Decimal(repr(value)) == Decimal(number) else number
    except InvalidOperation:
        # Its exponent is too large even for a Decimal.
        return number


def digest(*parts: object) -> str:
    """A short hash to index in place of text of any length."""
    joined = "\x1f".join(map(str, parts)).encode("utf-8", "surrogatepass")
    return hashlib.blake2b(joined, digest_size=16).hexdigest()


def key_digest(key: str, owner: int = 0) -> str:
    """A digest that starts alike for keys that differ only in their last two characters.

    Ids mostly come in runs. Scattered over an index, each of a batch would rewrite a page of its own.
    """
    return _digest_of_start(owner, key[:-2]) + digest(owner, key)[6:]


@lru_cache(maxsize=16)
def _digest_of_start(owner: int, start: str) -> str:
    return digest(owner, start)[:6]
