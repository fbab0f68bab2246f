"""Telling which parts of an address or of a header are keys: by the name that they go under, or by their looks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

# What stands in a key's place wherever settings are stored, shown or exported.
MASK = "<secret>"
Span = tuple[int, int]

_TAG = re.compile(r"\{\{.*?\}\}|\{%.*?%\}", re.DOTALL)
# Stands for each character of a tag or a mask, so that a `/` or an `&` in a template divides nothing.
_BLANK = "\0"
_QUOTED = re.compile(r"""(\[\s*)?(?:'([^']*)'|"([^"]*)")""")
_HOST = re.compile(r"\s*[A-Za-z]+://(?:([^/?#]*)@)?[^/?#]*")
_PARAMETER = re.compile(r"[?&#]([^=&#]*=)?([^&#]*)")
_SCHEME = re.compile(r"\s*(?:(?:bearer|basic|token|oauth|api-?key|key|[a-z]+-oauthtoken)\s+)?", re.IGNORECASE)
_PLAIN_HEADERS = ("accept", "content-type", "user-agent", "soapaction", "idempotency-key")

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[А-Яа-яЁё]+")
_SECRET_WORD = re.compile(
    r"\w*(?:key|token|secret|password|passwd|signature|authorization)|auth(?:entication|code)?|credentials?|cookie"
    r"|pass(?:code|phrase)?|pwd?|psw|sig|jwt|bearer|session(?:id)?|sessid|ключ|токен|пароль"
)
# As in sort_key and token_type, which hold no secret.
_PLAIN_FIRST_WORDS = ("sort", "order", "group", "page", "next", "idempotency", "partition", "project", "issue")
_PLAIN_LAST_WORDS = ("type", "mode", "method", "version", "format", "field", "name", "email", "user")
_SWITCHES = ("true", "false")

_TOKEN = re.compile(r"[A-Za-z0-9_.:+=~%/-]+")
# Telegram's `bot` and a file's ending are not part of the key.
_CORE = re.compile(r"(?:bot(?=\d))?(.*?)(?:\.[a-z]{2,4})?")
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:T[\d:.]+Z?)?|%[0-9A-Fa-f]{2}")
_KNOWN_SHAPE = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|^(?:[spr]k[-_]|xox.-|gh._)[\w-]{10}", re.I)
_LETTER_BESIDE_DIGIT = re.compile(r"(?<=\d)[A-Za-z]|(?<=[A-Za-z])\d")
# The next part of the path is the key in webhooks of Bitrix24, Zapier, Discord and IFTTT.
_BEFORE_A_KEY = re.compile(r"(?:\brest/\d+|\bhooks/catch/\d+|\bwebhooks/\d{12,}|\bwith/key)/$")
_PERHAPS_BEFORE_A_KEY = re.compile(r"(?:key|token|secret|hook)s?/$", re.IGNORECASE)


@dataclass(frozen=True)
class Part:
    """A stretch of text that may hold a key, such as a parameter's value."""

    # `@` for the user part, `/` in the path, `?name` for a parameter, and empty for a header's whole value.
    place: str
    start: int
    end: int
    # What it goes under says that it is a key, however it looks.
    is_named: bool = False


def address_parts(text: str) -> Iterator[Part]:
    plain = _blanked(text)
    host = _HOST.match(plain)
    if host and host[1]:
        yield Part("@", *host.span(1), is_named=True)
    path_end = len(re.split(r"[?#]", plain)[0])
    for segment in re.compile(r"[^/]+").finditer(plain, host.end() if host else 0, path_end):
        yield Part("/", *segment.span(), is_named=_path_names_a_key(plain[: segment.start()], segment[0]))
    for parameter in _PARAMETER.finditer(plain, path_end):
        name = (parameter[1] or "").replace(_BLANK, "").removesuffix("=")
        yield Part(f"?{name}", *parameter.span(2), is_named=_names_a_key(name))


def header_parts(name: str, text: str) -> Iterator[Part]:
    if name.lower() in _PLAIN_HEADERS:
        return
    if _HOST.match(text) and not _names_a_key(name):
        yield from address_parts(text)
        return
    scheme = _SCHEME.match(text)
    assert scheme
    yield Part("", scheme.end(), len(text), is_named=bool(scheme[0].strip()) or _names_a_key(name))


def keys_in(text: str, part: Part) -> list[Span]:
    """Where the keys are in that part of `text`, in order. Of a template, only a text in quotes can be one."""
    value, plain = text[part.start : part.end], _blanked(text)[part.start : part.end]
    if part.is_named and value.strip() and _BLANK not in plain:
        return [] if value.lower() in _SWITCHES else [(part.start, part.end)]
    stretches = [found.span() for found in re.finditer(f"[^{_BLANK}]+", plain)]
    for tag in _TAG.finditer(value):
        quoted = _QUOTED.finditer(value, *tag.span())
        # Between square brackets, a text is a field's name.
        stretches += [found.span(2 if found[2] else 3) for found in quoted if not found[1] and any(found.group(2, 3))]
    spans = [span for start, end in sorted(stretches) for span in _keys_between(value, start, end, part.is_named)]
    return [(part.start + start, part.start + end) for start, end in spans]


def _keys_between(value: str, start: int, end: int, is_named: bool) -> Iterator[Span]:
    for token in _TOKEN.finditer(value.replace(MASK, _BLANK * len(MASK)), start, end):
        core = _CORE.fullmatch(value, *token.span())
        assert core
        if _looks_random(core[1]) or (is_named and _has_letters_and_digits(core[1])):
            yield core.span(1)


def _blanked(text: str) -> str:
    return _TAG.sub(lambda tag: _BLANK * len(tag[0]), text).replace(MASK, _BLANK * len(MASK))


def _words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text)]


def _names_a_key(name: str) -> bool:
    words = [word for word in _words(name) if word != "x"]
    if not words or words[0] in _PLAIN_FIRST_WORDS or words[-1] in _PLAIN_LAST_WORDS:
        return False
    return any(map(_SECRET_WORD.fullmatch, words))


def _path_names_a_key(before: str, segment: str) -> bool:
    if _BEFORE_A_KEY.search(before):
        return len(segment) >= 6 and segment.isascii() and "." not in segment
    return bool(_PERHAPS_BEFORE_A_KEY.search(before)) and _has_letters_and_digits(segment)


def _has_letters_and_digits(text: str) -> bool:
    return len(text) >= 6 and bool(re.search(r"\d", text) and re.search("[A-Za-z]", text))


def _looks_random(token: str) -> bool:
    if _KNOWN_SHAPE.search(token):
        return True
    token = _DATE.sub("-", token)
    if any(map(_is_random_run, re.findall(r"[A-Za-z0-9]+", token))):
        return True
    if len(token) >= 20 and len(_LETTER_BESIDE_DIGIT.findall(token)) >= 5:
        return True
    return sum(map(str.isdigit, token)) >= 3 and any(map(_SECRET_WORD.fullmatch, _words(token)))


def _is_random_run(run: str) -> bool:
    """Letters and digits with nothing between them. A number, or words in camelCase, is not."""
    changes, digits, capitals = (
        len(_LETTER_BESIDE_DIGIT.findall(run)),
        sum(map(str.isdigit, run)),
        sum(map(str.isupper, run)),
    )
    if len(run) >= 20 and capitals >= len(run) / 3:
        return True
    return (len(run) >= 10 and changes >= 4) or (len(run) >= 16 and changes >= 1 and digits >= 2)
