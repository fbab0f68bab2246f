"""Which columns hold numbers or dates, how those are spelled, and how a clean file would spell them.

Evidence is gathered from the whole file. It is sought in many values at once, joined by line ends,
because a look at each value in Python would take longer than all the rest of the reading.
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from django.utils.translation import gettext as _

from processors.files.base import Options, Unreadable, shown
from processors.paths import Data, fold
from processors.values import dates, numbers

# This many values decide what a column holds.
_SAMPLE = 1000
# A word in a column's name which says that its digits are no quantity.
_IDENTIFIER = re.compile(
    r"\b(id|phone|telephone|tel|mobile|fax|zip|postcode|code|sku|ip|version|inn|passport"
    r"|телефон|тел|индекс|код|артикул|версия|инн|кпп|огрн|снилс|паспорт|оквэд)\b"
)


def _signed(body: str) -> str:
    return rf"(?:[-−]?{body}|\({body}\)|{body}-)"


def _whole_value(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\n({pattern})(?=\n)")


def _number_pattern(decimal_mark: str, thousands_mark: str) -> str:
    """With a plus or a leading zero it is a phone or a code, and does not match."""
    return _signed(rf"(?:0|[1-9][0-9]*|{numbers.grouped(thousands_mark)})(?:[{decimal_mark}][0-9]+)?")


_POINT = _number_pattern(decimal_mark=".", thousands_mark=",")
_COMMA = _number_pattern(decimal_mark=",", thousands_mark=".")
_NUMBER = {"point": re.compile(_POINT), "comma": re.compile(_COMMA)}
_TO_PLAIN = {
    "point": str.maketrans("", "", f"-−(),{numbers.SPACERS}"),
    "comma": str.maketrans(",", ".", f"-−().{numbers.SPACERS}"),
}
_UP_TO_12 = r"(?:0?[1-9]|1[0-2])"
_OVER_12 = r"(?:1[3-9]|2[0-9]|3[01])"
_YEAR = r"(?:\d\d){1,2}(?:[,T ].*)?"
# Each finds a value that proves one spelling, has two readings (`unsure`), or needs rewriting (`untidy`).
_CLUES = {
    "number": {
        "point": _whole_value(rf"(?!{_COMMA}\n){_POINT}"),
        "comma": _whole_value(rf"(?!{_POINT}\n){_COMMA}"),
        "unsure": _whole_value(_signed(r"[1-9][0-9]{0,2},[0-9]{3}")),
        # Needs no mark to be read, unless the file has decimal commas.
        "unsure_plain": _whole_value(_signed(r"[1-9][0-9]{0,2}\.[0-9]{3}")),
        "untidy": _whole_value(r"(?!-?[0-9]+(?:\.[0-9]+)?\n).+"),
    },
    "date": {
        "dmy": _whole_value(rf"{_OVER_12}[./-]{_UP_TO_12}[./-]{_YEAR}"),
        "mdy": _whole_value(rf"{_UP_TO_12}[./-]{_OVER_12}[./-]{_YEAR}"),
        "unsure": _whole_value(rf"(?!0?(\d+)[/-]0?\2[/-]){_UP_TO_12}[/-]{_UP_TO_12}[/-]{_YEAR}"),
        "untidy": _whole_value(r"(?!\d{4}-\d\d-\d\d(?:T\d\d:\d\d:.*)?\n).+"),
    },
}
_SPELLINGS = {"number": ("point", "comma"), "date": ("dmy", "mdy")}
# Digits with marks that make no number or date: a list, an address, a version.
_LOOKALIKE = re.compile(r"[0-9]+(?:[.,/-] ?[0-9]+)+")
_OCTET = r"(?:1\d\d|2[0-4]\d|25[0-5]|\d\d?)"
_IP_ADDRESS = re.compile(rf"{_OCTET}(?:\.{_OCTET}){{3}}")
_VERSION = re.compile(r"(?!\d\d\.\d\d\.)\d\d?\.\d\d?\.\d\d")
_WITH_CLOCK = re.compile(r"([0-9./-]+)[ T]([01]?[0-9]|2[0-3])(:[0-5][0-9])(:[0-5][0-9])?")
_ENDS_IN_ZERO = re.compile(r"-?(?:0|[1-9][0-9]*)\.[0-9]*0")
_ZONED = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d)?[.,Z+-]")


@lru_cache(maxsize=1024)
def _names_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.search(fold(name)))


def without_idle_zeros(row: Data, text_columns: Sequence[str]) -> Data:
    """`row` with 12.5 for 12.50. A CSV has a number as the sheet showed it, and a workbook has its value."""
    bare = {
        name: value.rstrip("0").rstrip(".")
        for name, value in row.items()
        if isinstance(value, str) and "." in value and value[-1] == "0"
        if _ENDS_IN_ZERO.fullmatch(value) and not _names_identifier(name)
        if fold(name) not in map(fold, text_columns)
    }
    return row | bare if bare else row


def _kind_of(value: str) -> str:
    if _IP_ADDRESS.fullmatch(value) or _VERSION.fullmatch(value):
        return "lookalike"
    if any(pattern.fullmatch(value) for pattern in _NUMBER.values()):
        return "number"
    if dates.readings(value) or dates.readings(value, "mdy"):
        return "date"
    return "lookalike" if _LOOKALIKE.fullmatch(value) else "text"


class Column:
    def __init__(self, name: str, options: Options) -> None:
        self.name = name
        self.counts = dict.fromkeys(("number", "date", "lookalike", "text"), 0)
        # The kinds that it may still turn out to hold, each with the row and value of every clue seen.
        self.clues: dict[str, dict[str, tuple[int, str]]] = {"number": {}, "date": {}}
        if fold(name) in map(fold, options.text_columns):
            self.clues = {}
        elif _names_identifier(name):
            del self.clues["number"]

    def see(self, cells: Sequence[str], rows: Sequence[int]) -> None:
        if not self.clues:
            return
        wanted = _SAMPLE - sum(self.counts.values())
        if wanted > 0:
            values = [cell for cell in cells if cell][:wanted]
            for value in values:
                self.counts[_kind_of(value)] += 1
            if len(values) == wanted:
                self.clues = {kind: seen for kind, seen in self.clues.items() if kind == self.kind()}
        text = "\n".join(["", *cells, ""])
        if text.count("\n") != len(cells) + 1:
            # A cell of several lines is no number or date, and would shift the row numbers.
            text = "\n".join(["", *("" if "\n" in cell else cell for cell in cells), ""])
        for kind, seen in self.clues.items():
            for clue, pattern in _CLUES[kind].items():
                if clue not in seen and (match := pattern.search(text)):
                    seen[clue] = rows[text.count("\n", 0, match.start())], match[1]

    def kind(self) -> str:
        """What it evidently holds, if anything. Some `n/a` among the values do not change that."""
        for kind in self.clues:
            count = self.counts[kind]
            if count and count * 2 >= sum(self.counts.values()) and count >= self.counts["lookalike"] * 3:
                return kind
        return ""

    def spellings(self, kind: str) -> set[str]:
        """The spellings that its values prove."""
        return self.clues[kind].keys() & _SPELLINGS[kind] if kind == self.kind() else set()


def plan(columns: Sequence[Column], options: Options) -> list[list]:
    """The index, kind and spelling of each column that needs rewriting."""
    stated = {"number": options.decimal, "date": options.date_order}
    in_file = {kind: {spelling for column in columns for spelling in column.spellings(kind)} for kind in _SPELLINGS}
    rewrites = []
    for index, column in enumerate(columns):
        kind = column.kind()
        if not kind:
            continue
        seen = column.clues[kind]
        # One program wrote the file, so the other columns speak for one that has no evidence.
        spellings = column.spellings(kind) or in_file[kind]
        if kind == "date" and not column.spellings(kind) and "unsure" not in seen:
            spellings = set()
        spelling = stated[kind] or (min(spellings) if len(spellings) == 1 else "")
        doubt = seen.get("unsure") or (seen.get("unsure_plain") if spellings else None)
        if doubt and not spelling:
            raise _ambiguous(kind, column.name, *doubt)
        if "untidy" in seen or (spelling == "comma" and "unsure_plain" in seen):
            rewrites.append([index, kind, spelling])
    return rewrites


def _ambiguous(kind: str, name: str, row: int, value: str) -> Unreadable:
    advice = _("set `decimal` to point or comma.") if kind == "number" else _("set `date_order` to dmy or mdy.")
    message = _("Row %(row)d, column “%(name)s”: “%(value)s” can be read in two ways: %(advice)s")
    return Unreadable(message % {"row": row, "name": shown(name), "value": shown(value), "advice": advice})


def rewriter(kind: str, spelling: str) -> Callable[[str], str]:
    """A function that gives a value's clean spelling. What it cannot read, it leaves as typed."""
    marks = sorted(_NUMBER, key=lambda mark: mark != spelling)

    def number(value: str) -> str:
        for mark in marks:
            if _NUMBER[mark].fullmatch(value):
                sign = "-" if value[0] in "-−(" or value[-1] == "-" else ""
                return sign + value.translate(_TO_PLAIN[mark])
        return value

    @lru_cache(maxsize=16384)
    def iso(value: str) -> str:
        found = dates.readings(value, spelling)
        return found[0].isoformat() if len(found) == 1 else ""

    def date(value: str) -> str:
        if _ZONED.match(value):
            return f"{value[:10]}T{value[11:]}"
        if parts := _WITH_CLOCK.fullmatch(value):
            # Days repeat where moments do not, so the day alone is worth remembering.
            day = iso(parts[1])
            return f"{day}T{parts[2]:0>2}{parts[3]}{parts[4] or ':00'}" if day else value
        return iso(value) or value

    return number if kind == "number" else date
