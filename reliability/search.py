"""Finding a value anywhere in stored text or JSON, the same on both databases."""

import re
import unicodedata
from typing import Any

from django.db.models import Q, QuerySet, TextField
from django.db.models.functions import Cast
from django.db.models.lookups import IContains, Regex

from processors.values.matching import DASHES, INVISIBLE, plainly
from storage import bulk
from storage.text import dumps, storable

_PHONE = re.compile(r"(?:tel:)?\(?\+?[\d ()./-]{6,30}")
_BETWEEN_DIGITS = f"[ \u00a0\u2009\u202f{DASHES}{INVISIBLE}()./-]{{0,3}}"
# A national number is this long in most countries, and what comes before it is spelt in many ways.
PHONE_DIGITS = 10
# Some countries' numbers have nine digits, and people leave out the area code.
LOOSE_DIGITS, FEWEST_LOOSE_DIGITS = 9, 6
MOST_WORDS = 20
# Among words, a number may be typed with spaces in it.
_NUMBER_OR_WORD = re.compile(r"(?P<number>\(?\+?\d[\d ()./-]*\d)(?=[,;]?(?: |$))|\S+")
_AROUND_WORDS = ',;"«»“”„'
_APOSTROPHES = "'\u2019\u2018\u02bc`\u00b4"
# Some systems store ё and й as two characters.
_ALIKE = {
    **dict.fromkeys("еЕёЁ", "[еЕёЁ]\u0308?"),
    **dict.fromkeys("йЙ", "(?:[йЙ]|[иИ]\u0306)"),
    **dict.fromkeys(_APOSTROPHES, f"[{_APOSTROPHES}]"),
}


def holds(text: str, *columns: str, loosely: bool = False) -> Q:
    """Rows in which one of `columns` has `text`, in any case. A phone number is found however it was typed.

    `loosely` is for a person who reads the results, since it also finds other people: see `words` and `has`.
    """
    if loosely:
        return Q(*(has(word, *columns, loosely=True) for word in words(text)))
    return has(text, *columns)


def words(text: str) -> list[str]:
    """What to look for one by one, in any order and in any field. The longest, and so the rarest, comes first."""
    text = plainly(unicodedata.normalize("NFC", text))
    if _phone_digits(text, FEWEST_LOOSE_DIGITS):
        return [text]
    found = []
    for each in _NUMBER_OR_WORD.finditer(text):
        is_phone = each["number"] and _phone_digits(each[0], FEWEST_LOOSE_DIGITS)
        found += [each[0]] if is_phone else [word.strip(_AROUND_WORDS) for word in each[0].split()]
    distinct = dict.fromkeys(filter(None, found))
    return sorted(distinct, key=len, reverse=True)[:MOST_WORDS] or [text]


def has(text: str, *columns: str, loosely: bool = False) -> Q:
    """`text` in one piece. `loosely` takes ё for е, one apostrophe for another, and a part of a phone number."""
    text = storable(text.strip())
    digits = _phone_digits(text, FEWEST_LOOSE_DIGITS if loosely else PHONE_DIGITS)
    compared = LOOSE_DIGITS if loosely else PHONE_DIGITS
    found = Q()
    for column in columns:
        stored = Cast(column, TextField())
        if digits:
            found |= Q(Regex(stored, _BETWEEN_DIGITS.join(digits[-compared:])))
            continue
        # In JSON, quotes and backslashes are escaped.
        for spelling in {text, dumps(text)[1:-1]}:
            found |= _in_any_spelling(stored, spelling) if loosely else _containing(stored, spelling)
    return found


def _containing(stored: Cast, text: str) -> Q:
    return Q(IContains(stored, text) if text.isascii() else Regex(stored, _in_any_case(text)))


def _in_any_spelling(stored: Cast, text: str) -> Q:
    if _ALIKE.keys().isdisjoint(text):
        return _containing(stored, text)
    exactly = Q(Regex(stored, "".join(_ALIKE.get(each) or _in_any_case(each) for each in text)))
    # SQLite takes seven times as long over a pattern, so a plain piece sorts out most rows first.
    piece = max(re.split(f"[{_APOSTROPHES}]", text), key=len)
    return _containing(stored, piece) & exactly if piece.isascii() else exactly


class Whole:
    """An address, a number or words, found only where they are not a part of longer ones."""

    def __init__(self, text: str) -> None:
        self.text = storable(text.strip())
        self._digits = _phone_digits(self.text, PHONE_DIGITS)
        self._pattern = re.compile(self._expression(), re.IGNORECASE)

    def _expression(self) -> str:
        # An error may quote JSON, in which a line break is a backslash and a letter.
        start = r"(?:(?<!\w)|(?<=\\[nrt]))"
        if self._digits:
            national = _BETWEEN_DIGITS.join(self._digits[-PHONE_DIGITS:])
            code = rf"\+\d{{1,5}}{_BETWEEN_DIGITS}|\d{{0,5}}"
            return rf"(?<![\d+])(?P<code>{code}){national}(?!\d)"
        text = re.escape(self.text)
        if "@" in self.text[1:]:
            return rf"{start}(?<!\w[.+'-]){text}(?!\w|[.-]\w)"
        # Not a part of an address, of a double name or of a decimal.
        before = r"(?<!\d\.)" if self.text[0].isdecimal() else r"(?<![^\W\d]-)"
        after = r"(?!\.\d)" if self.text[-1].isdecimal() else r"(?!-[^\W\d])"
        return rf"{start}(?<!\w@){before}{text}{after}(?!\w|[\w.+-]{{0,64}}@\w+[.-])"

    def is_in(self, value: Any) -> bool:
        """`value` is text or JSON."""
        if isinstance(value, dict):
            return any(self.is_in(name) or self.is_in(inner) for name, inner in value.items())
        if isinstance(value, list | tuple):
            return any(self.is_in(inner) for inner in value)
        found = self._pattern.finditer("" if value is None else str(value))
        return any(not self._digits or self._is_same_country(each["code"]) for each in found)

    def _is_same_country(self, code: str) -> bool:
        ours, theirs = (_country(each) for each in (self._digits[:-PHONE_DIGITS], code))
        if ours and theirs:
            return ours == theirs
        # One of the two has no country. Bare digits before the other may also make it some longer number.
        return len(theirs) <= (3 if "+" in code or self._digits.startswith("0") else 1)

    def rows(self, model: Any, *columns: str) -> QuerySet[Any]:
        """The database finds the rows that hold it at all, and those are then looked at one by one."""
        candidates = model.objects.filter(holds(self.text, *columns)).values_list("pk", *columns)
        ids = [pk for pk, *values in candidates.iterator() if self.is_in(values)]
        found: QuerySet[Any] = model.objects.filter(pk__in=bulk.among(ids)) if ids else model.objects.none()
        return found


def _country(code: str) -> str:
    """The digits before a national number. Within Russia, 8 stands for +7."""
    digits = re.sub(r"[^0-9]", "", code).lstrip("0")
    return "7" if digits == "8" else digits


def _phone_digits(text: str, fewest: int) -> str:
    """Nothing if it is no phone number."""
    digits = re.sub(r"[^0-9]", "", text)
    return digits if _PHONE.fullmatch(plainly(text)) and fewest <= len(digits) <= 15 else ""


def _in_any_case(text: str) -> str:
    """Neither database can be relied on to fold letters outside ASCII."""
    return "".join(
        f"[{letter.lower()}{letter.upper()}]" if letter.isalpha() and len(letter.upper()) == 1 else re.escape(letter)
        for letter in text
    )
