"""From rows of cells to records, for every format that is a table."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, dropwhile, islice, zip_longest

from django.utils.translation import gettext as _

from processors.files import columns, empty_cells, header_rows, headers, totals
from processors.files.base import Blank, Covered, Empty, Number, Options, Row, Unreadable, in_row
from processors.paths import Data, fold

# A record's fields, what is wrong with it, and the cursor after it, which starts with its row number.
Record = tuple[Data, str, list[int]]
_BATCH = 1000
_WIDEST = 16_384
_AREA = re.compile("[mм][23²³]")
# A unit, or the usual name of a column of numbers.
_UNIT = re.compile(
    rf"\(.+\)|\[.+\]|[%$€₽£]|{_AREA.pattern}|(?:руб|шт|кг|rub|usd|eur|kg|pcs|units?)\.?"
    r"|sum|amount|price|qty|quantity|сумма|цена|количество|кол-во",
    re.IGNORECASE,
)


class ReadAnew(Data):
    """The fields of a row that 0.1.0 read differently, since it knew no merged cells and no header of several rows."""

    misread_as: Data


def survey(all_rows: Callable[[], Iterator[Row]], options: Options, start: int, *, typed: bool = False) -> Data:
    """Go through the rows, which begin at the place `start`, and say how to read them.

    If they are `typed`, some cells may be a `Number`, which says nothing of how the others are spelled.
    """
    header, main_row, heading, rows = _header(all_rows(), options)
    cursor = [heading[-1][0], heading[-1][3]] if heading else [0, start]
    if len(header) > _WIDEST:
        raise Unreadable(_("Row %(row)d has over %(most)d columns.") % {"row": cursor[0], "most": _WIDEST})
    names = headers.names(header)
    found = [columns.Column(name, options) for name in names]
    totals_finder = totals.Finder(header)
    first_number, first_cells = 0, header
    last_cells, last_problem = header, ""
    while batch := list(islice(rows, _BATCH)):
        if not first_number:
            first_number, first_cells, _problem, _end = batch[0]
        _number, last_cells, last_problem, _end = batch[-1]
        totals_finder.see(batch)
        _show_to_columns(found, batch, typed=typed)
    as_typed = set(map(fold, options.text_columns))
    return {
        "start": cursor,
        "header": header,
        "header_rows": [row[1] for row in heading] if len(heading) > 1 else [],
        "main_row": main_row if main_row != header else [],
        "names": names,
        "typed": typed,
        "as_typed": [index for index, name in enumerate(names) if fold(name) in as_typed],
        "rewrite": columns.plan(found, options),
        "units_row": first_number if _is_units(first_cells, found) else 0,
        "totals_rows": totals_finder.rows(lambda: (row for row in all_rows() if row[0] > cursor[0])),
        "ends_short": bool(last_problem) or len(last_cells) < headers.extent(header),
    }


def _show_to_columns(found: Sequence[columns.Column], rows: Sequence[Row], *, typed: bool) -> None:
    """A row with a problem or with extra cells is left out, since its cells may stand in the wrong columns."""
    sound = [(number, cells) for number, cells, problem, _end in rows if not (problem or any(cells[len(found) :]))]
    row_numbers = [number for number, _cells in sound]
    by_column = zip_longest(*(cells for _number, cells in sound), fillvalue="")
    for column, values in zip(found, by_column, strict=False):
        column.see(["0" if isinstance(cell, Number) else cell for cell in values] if typed else values, row_numbers)


def records(rows: Iterator[Row], layout: Data) -> Iterator[Record]:
    header, names = layout["header"], layout["names"]
    # A layout that 0.1.0 stored has one `totals_row`.
    not_records = {layout["units_row"], layout.get("totals_row"), *layout.get("totals_rows", ())}
    width, named = len(names), headers.extent(header) or len(names)
    unnamed = [name for name, cell in zip(names, header, strict=True) if not cell] if any(header) else []
    rewriters = [(index, columns.rewriter(kind, spelling)) for index, kind, spelling in layout["rewrite"]]
    repeats_header = _matcher(layout.get("header_rows") or [header])
    released_header = layout.get("main_row") or header
    released_names = headers.names(released_header)
    for number, cells, problem, end in rows:
        closes_code_fence = cells[0] == "```" and not any(cells[1:])
        if closes_code_fence or repeats_header(cells):
            continue
        keys = names
        if len(cells) < width:
            cells += [""] * (width - len(cells))
        elif len(cells) > width and any(cells[named:]):
            count = headers.extent(cells)
            keys = headers.names(names + [""] * (count - width))
            counts = {"count": count, "named": named}
            problem = problem or _("There are %(count)d cells, but %(named)d columns.") % counts
        if number in not_records:
            problem = problem or _("This looks like the table's units or totals, not like a record.")
        # A sheet may have empty cells in which a person sees something.
        covered = []
        if layout.get("unseen"):
            covered = [index for index, cell in enumerate(cells) if isinstance(cell, Covered)]
            problem = problem or empty_cells.complete(cells, layout)
            if not any(cells):
                continue
        if problem:
            problem = in_row(number, problem)
        else:
            for index, rewrite in rewriters:
                if not isinstance(cells[index], Number):
                    cells[index] = rewrite(cells[index])
        data = dict(zip(keys, cells, strict=False))
        if layout.get("typed"):
            data = {name: str(cell) for name, cell in data.items()}
        for name in unnamed:
            if not data[name]:
                del data[name]
        if (covered or layout.get("main_row")) and not problem:
            data = ReadAnew(data)
            data.misread_as = _as_released(cells, covered, released_header, released_names)
        yield data, problem, [number, end]


def misreading(data: Data) -> Data | None:
    return data.misread_as if isinstance(data, ReadAnew) and data.misread_as != data else None


def _as_released(cells: Sequence[str], covered: Sequence[int], header: Sequence[str], names: Sequence[str]) -> Data:
    """Stored records have the hash of this reading, so it must not change."""
    values = ["" if index in covered else str(cell) for index, cell in enumerate(cells)]
    fields = zip(names, header, values, strict=False)
    return {name: value for name, title, value in fields if value or title or not any(header)}


def _header(rows: Iterator[Row], options: Options) -> tuple[list[str], list[str], list[Row], Iterator[Row]]:
    """The header's cells, those of its main row alone, the rows that it takes up, and the rows below it."""
    rows = dropwhile(lambda row: not any(row[1]), rows)
    if not (first := next(rows, None)):
        raise Empty(_("The file is empty."))
    stated = options.header_row
    rows = dropwhile(lambda row: row[0] < (stated or 0), chain([first], rows))
    whole_sample = list(islice(rows, headers.SAMPLE))
    sample = [row for row in whole_sample if any(row[1])]
    if stated == 0:
        return [""] * max(headers.extent(row[1]) for row in sample), [], [], chain(whole_sample, rows)
    if stated and (not sample or sample[0][0] != stated):
        raise Unreadable(_("Row %(row)d is empty, but `header_row` points to it.") % {"row": stated})
    index = 0 if stated else headers.find(sample)
    top, bottom = header_rows.span(sample, index, stated=bool(stated))
    heading = sample[top : bottom + 1]
    cells = header_rows.cells(heading, sample[index])
    number, _cells, problem, end = heading[-1]
    if not stated:
        joined = [(number, cells, problem, end), *sample[bottom + 1 :]]
        headers.check(joined)
        header_rows.check(joined)
    if any(isinstance(cell, Blank) and cell.text.startswith("=") for cell in cells):
        problem = _("A formula has no saved result. Open the file in a spreadsheet, and save it.")
    if problem:
        raise Unreadable(_("Row %(row)d, the header: %(problem)s") % {"row": number, "problem": problem})
    return cells, sample[index][1], heading, chain((row for row in whole_sample if row[0] > number), rows)


def _matcher(heading: Sequence[Sequence[str]]) -> Callable[[Sequence[str]], bool]:
    """A test for a row of the header coming again, as it does in files that were joined or paginated."""
    folded = [[fold(cell) for cell in row[: headers.extent(row)]] for row in heading if any(row)]
    firsts = {row[0].casefold() for row in heading}

    def matches(cells: Sequence[str]) -> bool:
        return cells[0].casefold() in firsts and list(map(fold, cells[: headers.extent(cells)])) in folded

    return matches


def _is_units(cells: Sequence[str], found: Sequence[columns.Column]) -> bool:
    """Whether the row has only words, and either stands only above numbers or names a unit above them."""
    filled = [(cell, column.kind()) for cell, column in zip(cells, found, strict=False) if cell]
    if not filled or any(any(map(str.isdigit, cell)) and not _AREA.fullmatch(cell) for cell in cells):
        return False
    above_numbers = [cell for cell, kind in filled if kind == "number"]
    return len(above_numbers) == len(filled) or any(map(_UNIT.fullmatch, above_numbers))
