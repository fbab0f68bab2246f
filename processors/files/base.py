"""What the readers of all formats share."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from django.utils.translation import gettext as _

MEGABYTE = 1024 * 1024
LARGEST_FILE = 200 * MEGABYTE

# A row of a table: its number in a spreadsheet, its stripped cells, what is wrong with it, and the
# place just after it, in the format's own terms.
Row = tuple[int, list[str], str, int]


class Unreadable(Exception):
    """The file is corrupt or ambiguous. The message gives the cause and the place, but not the file."""


class Empty(Unreadable):
    """The file has not even a header."""


@dataclass(frozen=True)
class Options:
    """The settings of `processors.files.forms.ReaderForm`. What is left empty is worked out."""

    encoding: str = ""
    delimiter: str = ""
    header_row: int | None = None
    decimal: str = ""
    date_order: str = ""
    text_columns: Sequence[str] = ()
    sheet: str = ""
    items: str = ""


class Number(str):
    """A cell that the file itself marks as a number, so its spelling is beyond doubt."""


class Covered(str):
    """An empty cell under a merged one, whose `value` a person sees there."""

    value = ""
    # The merged cell's first row, and its number of rows.
    top = height = 0
    # Whether this cell is below that row, and whether it is right of the first column.
    down = across = False


class Blank(str):
    """An empty cell where a person sees something. `text` is its error, or its formula that has no saved result."""

    text: str

    def __new__(cls, text: str) -> "Blank":
        cell = super().__new__(cls)
        cell.text = text
        return cell


def tidy(text: str) -> str:
    """`text` without the differences that nobody sees, and without NUL, which no database keeps."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\ufeff", "").replace("\0", "")


def tidy_cell(text: str) -> str:
    return tidy(text).replace("\r\n", "\n").replace("\r", "\n").strip()


def shown(value: str) -> str:
    """A value from a file, fit for a one-line message."""
    return "".join(character if character.isprintable() else " " for character in value[:60])


def in_row(number: int, problem: str) -> str:
    return _("Row %(row)d: %(problem)s") % {"row": number, "problem": problem}


def cause_of(error: Exception) -> str:
    """Why a file could not be read, without the path and the number that the system adds."""
    return f"{error.strerror}." if isinstance(error, OSError) and error.strerror else str(error)
