"""Finding the rows that sum a table up, and the signature lines under them."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal

from processors.files import headers
from processors.files.base import Blank, Row
from processors.values import numbers

_WORD = r"(?:(?:grand |sub-? ?)?totals?|(?:общий |под)?итого?|подытог|всего|sum|summe|gesamt|сумма)"
_LABEL = re.compile(rf"{_WORD}\b.*|.* (?:total|итог):?", re.IGNORECASE)
_BARE_LABEL = re.compile(rf"{_WORD} ?:?", re.IGNORECASE)
# These may also be the name of a company, a product or a measure.
_DOUBTFUL = re.compile(r"total|(?!total for )(?:total|sum|summe|gesamt|сумма|всего) [^:]*|.* total", re.IGNORECASE)
_TAX = re.compile(r"(?:в том числе |в т\. ?ч\. |incl\. )?(?:ндс|vat|tax)\b", re.IGNORECASE)
_COUNT = re.compile(rf"{_WORD}\b[^\d]*(?:: ?\d|\d+ (?:rows|records|items))|всего наименований", re.IGNORECASE)
_FILLER = re.compile(r"[-–—xх×]|руб\.?|шт\.?|rub|usd|eur|pcs", re.IGNORECASE)
_LONGEST_FOOTER = 12


class Finder:
    """Is shown all the rows under the header, and keeps only what may be totals, and the last few."""

    def __init__(self, header: Sequence[str]) -> None:
        self.width = headers.filled(header) or len(header)
        self.labelled: dict[int, list[str]] = {}
        self.tail: deque[Row] = deque(maxlen=_LONGEST_FOOTER)

    def see(self, rows: Sequence[Row]) -> None:
        self.tail.extend(rows)
        for number, cells, _problem, _end in rows:
            if _LABEL.fullmatch(cells[0] or _label(cells)) and _has_only_figures(cells):
                self.labelled[number] = cells

    def rows(self, again: Callable[[], Iterator[Row]]) -> list[int]:
        """The numbers of the rows that are no records. `again` gives the rows once more, if sums must be checked."""
        found = {number for number, cells in self.labelled.items() if self._is_evident(number, cells)}
        if len(self.tail) > 2:
            number, cells, _problem, _end = self.tail[-1]
            # A last row of bare numbers is a total too, but only if it adds up.
            if not cells[0] and all(_is_figure(cell) for cell in cells if cell):
                self.labelled[number] = cells
        if len(found) < len(self.labelled):
            found |= set(self._adding_up(again(), found))
        return sorted(found | set(self._footer(found)))

    def _is_evident(self, number: int, cells: list[str]) -> bool:
        label = _label(cells)
        has_gaps = headers.filled(cells) < self.width
        is_last = number >= self.tail[0][0] and not any(
            _has_figures_under(cells, row[1]) for row in self.tail if row[0] > number
        )
        if _DOUBTFUL.fullmatch(label):
            return bool(_BARE_LABEL.fullmatch(label)) and has_gaps and is_last
        return has_gaps or is_last

    def _adding_up(self, rows: Iterator[Row], evident: set[int]) -> Iterator[int]:
        """The labelled rows with a figure that is the sum of its column, from the top or from the last subtotal."""
        columns = {index for cells in self.labelled.values() for index, cell in enumerate(cells) if _figure(cell)}
        whole: dict[int, Decimal] = defaultdict(Decimal)
        section: dict[int, Decimal] = defaultdict(Decimal)
        for number, cells, _problem, _end in rows:
            figures = {index: _figure(cell) for index, cell in enumerate(cells) if index in columns}
            adds_up = number in self.labelled and any(
                figure and min(abs(figure - whole[index]), abs(figure - section[index])) <= Decimal("0.01")
                for index, figure in figures.items()
            )
            if adds_up or number in evident:
                section.clear()
                yield number
                continue
            for index, figure in figures.items():
                whole[index] += figure
                section[index] += figure

    def _footer(self, totals: set[int]) -> list[int]:
        """The lines at the table's end that follow its totals, or a count, or a line to sign on."""
        tail = list(self.tail)
        for index, (number, cells, _problem, _end) in enumerate(tail):
            below = [row[1] for row in tail[index + 1 :] if row[0] not in totals and not _TAX.match(_label(row[1]))]
            if number in totals:
                ends_table = not any(_has_figures_under(cells, each) for each in below)
            else:
                only_notes = all(self._is_count_or_signature(each) or headers.filled(each) == 1 for each in below)
                ends_table = self._is_count_or_signature(cells) and only_notes
            if ends_table:
                return [row[0] for row in tail[index:]]
        return []

    def _is_count_or_signature(self, cells: list[str]) -> bool:
        is_count = headers.filled(cells) == 1 and self.width > 1 and _COUNT.match(_label(cells))
        is_signature = any("____" in cell for cell in cells) and not headers.value_in(cells)
        return bool(is_count or (is_signature and headers.filled(cells) < self.width))


def _label(cells: Sequence[str]) -> str:
    return next((cell for cell in cells if cell), "")


def _figure(cell: str) -> Decimal:
    """The cell's number, or else zero."""
    found = numbers.readings(cell.removesuffix("%")) if len(cell) < 40 else []
    return found[0] if found else Decimal()


def _is_figure(cell: str) -> bool:
    return isinstance(cell, Blank) or bool(numbers.readings(cell.removesuffix("%")))


def _has_only_figures(cells: Sequence[str]) -> bool:
    """Whether there are numbers after the label, and nothing else that matters."""
    rest = [cell for cell in cells if cell][1:]
    return any(map(_is_figure, cells)) and all(_is_figure(cell) or _FILLER.fullmatch(cell) for cell in rest)


def _has_figures_under(totals: Sequence[str], cells: Sequence[str]) -> bool:
    return any(_is_figure(total) and _is_figure(cell) for total, cell in zip(totals, cells, strict=False))
