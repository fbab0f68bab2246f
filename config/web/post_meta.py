"""`meta.query` and `meta.headers` of a posted record."""

import re
from urllib.parse import parse_qs, unquote

from django.http import HttpRequest
from django.utils.translation import gettext as _

from config.web import bodies
from funnels.models import Processor
from processors import paths
from processors.paths import Data
from storage.text import dumps

# Characters in each of the two.
LARGEST = 4096
# Every member of a list stores its own copy. Past this many characters in all, only what the steps read is kept.
KEPT_WHOLE_UP_TO = 32 * 1024
MOST_IN_ALL = 32 * 1024 * 1024
_SECRET_NAME = re.compile(
    r"cookie|authoriz|authentic|assertion|signature|hmac|secret|token|password|api[-_]?key"
    r"|(?<![a-z])(?:auth|jwt|sig|sign)(?![a-z])"
)
# `meta`, then the part and the name that follow it, if they are written out. `.get(` and its like are neither.
_USE = re.compile(r"""\bmeta\b(?:\.(\w++)(?!\())?(?:(?:\.|\[\\?["'])([\w-]++)(?!\())?""")


def of(source: Processor, request: HttpRequest, token: str, members: int) -> Data:
    query = parse_qs(bodies.header_text(request.META.get("QUERY_STRING", "")), True, errors="surrogateescape")
    own_signature = source.config.get("signature_header", "").lower()
    headers = {name.lower(): bodies.header_text(value) for name, value in request.headers.items() if value}
    headers.pop(own_signature, None)
    meta = {
        "query": _fit_to_keep({name: each[0] if len(each) == 1 else each for name, each in query.items()}, token),
        "headers": _fit_to_keep(headers, token),
    }
    if members > 1 and members * len(dumps(meta)) > KEPT_WHOLE_UP_TO:
        meta = _used_by_funnel(source, meta)
        # An empty part is not counted, or a list would be refused for its length alone.
        if members * sum(len(dumps(values)) for values in meta.values() if values) > MOST_IN_ALL:
            raise bodies.TooLarge(_("The list is too long to keep the query and headers with each record. Split it."))
    return meta


def _fit_to_keep(values: Data, token: str) -> Data:
    """A value is whole or absent. The longest are left out first, so that one cannot crowd out the rest."""
    texts = {name: f"{name}: {value}" for name, value in values.items()}
    kept, room = {}, LARGEST
    for name in sorted(texts, key=lambda each: len(texts[each])):
        # A proxy may pass the address on in a header, and the token with it.
        if _SECRET_NAME.search(name.lower()) or token in unquote(texts[name]) or not _is_text(name, values[name]):
            continue
        room -= len(texts[name]) + len('"":"",')
        if room < 0:
            break
        kept[name] = values[name]
    return kept


def _is_text(name: str, value: str | list[str]) -> bool:
    """`surrogateescape` has marked the bytes that were not UTF-8."""
    return not re.search("[\udc80-\udcff]", name + "".join(value))


def _used_by_funnel(source: Processor, meta: Data) -> Data:
    """Only what the funnel's steps name. A step that takes a whole part, or all of `meta`, keeps it whole."""
    uses = _USE.findall(dumps([each.config for each in source.funnel.processors.present()]))
    narrowed = {}
    for part, values in meta.items():
        starts = tuple(paths.fold(name) if used else "" for used, name in uses if used.lower() in (part, ""))
        narrowed[part] = {name: value for name, value in values.items() if paths.fold(name).startswith(starts)}
    return narrowed
