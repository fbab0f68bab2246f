"""Filters with regular expressions. The `regex` library can stop a search that takes too long; `re` cannot."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from django.utils.translation import gettext as _

from processors.failures import Invalid
from processors.filters.limits import Filter, allowed, check_members, check_size, out_of_time
from processors.filters.values import as_text, shown

SECONDS = 1
LONGEST_PATTERN = 1000
MOST_REPEATS = 10_000
_COUNT = re.compile(r"(?s)(?<=(.))\{([\d\s]*\d)")
_RECURSION = re.compile(r"\(\?(?:[R&+\d]|-\d|P[>&])")


def _repeats(pattern: str) -> int:
    """At most how many copies compiling makes, which no timeout covers. Counts multiply only around groups."""
    single, nested = [1], [1]
    for before, digits in _COUNT.findall(pattern):
        count = max(int("".join(digits.split())), 1)
        (single if before.isalnum() or before in "]." else nested).append(count)
    return max(single) * math.prod(nested)


@lru_cache(maxsize=64)
def _compiled(pattern: str) -> Any:
    import regex

    if len(pattern) > LONGEST_PATTERN or _repeats(pattern) > MOST_REPEATS or _RECURSION.search(pattern):
        raise Invalid(_("The pattern “%(value)s” is too long, repeats too much or calls itself.") % shown(pattern))
    try:
        return regex.compile(pattern, cache_pattern=False)
    except regex.error as error:
        raise Invalid(_("The pattern “%(value)s” is wrong: %(cause)s.") % {**shown(pattern), "cause": error}) from None


def _matches(text: str, pattern: Any) -> Iterator[Any]:
    try:
        for count, match in enumerate(_compiled(as_text(pattern)).finditer(text, timeout=allowed(SECONDS)), 1):
            check_members(count)
            yield match
    except (TimeoutError, MemoryError):
        raise out_of_time(Invalid(_("The pattern “%(value)s” takes too long.") % shown(pattern))) from None


def _first_group(match: Any) -> str:
    return (match[1] if match.re.groups else match[0]) or ""


def regex_match(value: Any, pattern: Any) -> bool:
    return next(_matches(as_text(value), pattern), None) is not None


def regex_extract(value: Any, pattern: Any) -> str:
    return next(map(_first_group, _matches(as_text(value), pattern)), "")


def regex_extract_all(value: Any, pattern: Any) -> list[str]:
    found, size = [], 0
    for match in _matches(as_text(value), pattern):
        found.append(_first_group(match))
        size += len(found[-1])
        check_size(size, value)
    return found


def regex_replace(value: Any, pattern: Any, replacement: Any = "") -> str:
    import regex

    text, form = as_text(value), as_text(replacement)
    pieces, size, done = [], 0, 0
    for match in _matches(text, pattern):
        longest_group = max(end - start for start, end in match.regs)
        check_size(form.count("\\") * longest_group, text)
        try:
            pieces.append(text[done : match.start()] + (match.expand(form) if "\\" in form else form))
        except (regex.error, IndexError) as error:
            raise ValueError(error) from None
        size += len(pieces[-1])
        check_size(size, text)
        done = match.end()
    return "".join(pieces) + text[done:]


FILTERS: dict[str, Filter] = {
    "regex_match": regex_match,
    "regex_extract": regex_extract,
    "regex_extract_all": regex_extract_all,
    "regex_replace": regex_replace,
}
