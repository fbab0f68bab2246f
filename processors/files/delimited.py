"""CSV and TSV: from bytes to rows of cells."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate, chain, islice, repeat
from typing import IO

from django.utils.translation import gettext as _

from processors.files import encodings, grid, headers
from processors.files.base import MEGABYTE, Options, Row, Unreadable, tidy
from processors.paths import Data

# In a tie the first wins: it is the least likely to be part of a value.
DELIMITERS = {"tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|"}
_LONGEST_ROW = 10 * MEGABYTE
_BLOCK = 64 * 1024
_UNDECODED = re.compile("[\ud800-\udfff]")
_SEP_LINE = re.compile(r'"?sep=([\t!#-~])"?[;,\t ]*(?:\r\n?|\n|$)', re.IGNORECASE)
# How exports stop a spreadsheet from dropping leading zeros.
_TEXT_FORMULA = re.compile(r'^="([^"]*)"$')

csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_ROW))

# The text, the offset of its end, and whether it has bytes that the encoding does not know.
_Line = tuple[str, int, bool]


def survey(stream: IO[bytes], options: Options) -> Data:
    encoding, start = encodings.detect(stream, options.encoding)
    stream.seek(start)
    head = stream.read(256).decode(encoding, "replace")
    delimiter = DELIMITERS.get(options.delimiter, "")
    if declared := _SEP_LINE.match(head):
        # A spreadsheet hides this line, so it has no row number.
        start += len(declared[0].encode(encoding, "replace"))
        delimiter = delimiter or declared[1]

    def rows_by(delimiter: str) -> Iterator[Row]:
        return _rows(stream, encoding, delimiter, 0, start)

    delimiter = delimiter or max(DELIMITERS.values(), key=lambda each: _fit(rows_by(each), options))
    layout = grid.survey(lambda: rows_by(delimiter), options, start)
    cut_short = layout.pop("ends_short") and not encodings.ends_line(stream, encoding)
    return {**layout, "encoding": encoding, "delimiter": delimiter, "cut_short": cut_short}


def read(stream: IO[bytes], layout: Data, cursor: list[int]) -> Iterator[grid.Record]:
    return grid.records(_rows(stream, layout["encoding"], layout["delimiter"], *cursor), layout)


def _fit(rows: Iterator[Row], options: Options) -> tuple[int, float, int]:
    """How much the first rows, cut by some delimiter, look like a table. More is better.

    First comes a grade: 2 if the header is split, 1 if only most rows are, else 0. Then a score, and the width.
    """
    sample = list(islice((row for row in rows if row[0] >= (options.header_row or 0)), headers.SAMPLE))
    if sample and options.header_row is None:
        sample = sample[headers.find(sample) :]
    widths = [len(cells) for _number, cells, _problem, _end in sample] or [1]
    if widths[0] > 1:
        # An unsplit row weighs most: it may be the real header, under a title that has a comma.
        score = sum(1 if width == widths[0] else 0.5 if width > 1 else -2 for width in widths)
        problems = sum(bool(problem) for _number, _cells, problem, _end in sample)
        return 2, score - problems, widths[0]
    split = sum(width > 1 for width in widths)
    if options.header_row is None and split * 2 > len(widths):
        # One column, or a table under a title? The check of the header will ask.
        return 1, split, 0
    return 0, widths.count(1), 0


def _blocks(stream: IO[bytes], encoding: str, offset: int) -> Iterator[Iterator[_Line]]:
    """The lines from `offset` on, many at a time, which is much faster than singly."""
    wide = encoding.startswith(("utf-16", "utf-32"))
    errors = encodings.lossless(encoding)
    with encodings.text_from(stream, encoding, offset) as text:
        while block := text.read(_BLOCK) + text.readline(_LONGEST_ROW):
            if len(block) == _BLOCK + _LONGEST_ROW:
                raise Unreadable(_("A line after byte %(offset)d is over 10 MB long.") % {"offset": offset})
            lines = io.StringIO(block, newline="").readlines()
            damaged: Iterable[bool] = repeat(False)
            try:
                raw = block.encode(encoding)
            except UnicodeEncodeError:
                raw = block.encode(encoding, errors)
                damaged = [bool(_UNDECODED.search(line)) for line in lines]
                lines = [_UNDECODED.sub("\ufffd", line) for line in lines]
            pieces = [line.encode(encoding) for line in lines] if wide else raw.splitlines(True)
            ends = list(accumulate(map(len, pieces), initial=offset))
            offset = ends[-1]
            if tidy(block) != block:
                lines = list(map(tidy, lines))
            yield zip(lines, ends[1:], damaged, strict=False)


def _rows(stream: IO[bytes], encoding: str, delimiter: str, number: int, offset: int) -> Iterator[Row]:
    """The rows that are not empty, from `offset` on. `number` is that of the row before."""
    lines = chain.from_iterable(_blocks(stream, encoding, offset))
    put_back: deque[_Line] = deque()
    dialect = csv.reader((), delimiter=delimiter, skipinitialspace=True, strict=True).dialect
    padding = re.compile(rf'" +(?={re.escape(delimiter)}|[\r\n]|$)')

    def spanning(taken: list[_Line]) -> Iterator[str]:
        """The lines of one row, for as long as the parser asks. They are added to `taken`."""
        while taken[-1][1] - taken[0][1] < _LONGEST_ROW:
            yield taken[-1][0]
            if not (more := put_back.popleft() if put_back else next(lines, None)):
                return
            taken.append(more)

    def irregular_row(first: _Line) -> tuple[list[str], str, list[_Line]]:
        """The cells, problem and lines of a row whose first line is not a row by itself."""
        with suppress(csv.Error):
            return next(csv.reader([padding.sub('"', first[0])], dialect)), "", [first]
        taken = [first]
        try:
            cells = next(csv.reader(spanning(taken), dialect))
        except csv.Error:
            # Only this line is bad: those that its open quote swallowed are rows of their own.
            put_back.extendleft(reversed(taken[1:]))
            return first[0].split(delimiter), _("A quote is not closed, or text follows it."), [first]
        return [cell.replace("\r\n", "\n").replace("\r", "\n") for cell in cells], "", taken

    while first := put_back.popleft() if put_back else next(lines, None):
        line, end, damaged = first
        number += 1
        problem = ""
        if '"' not in line:
            cells = line.split(delimiter)
        else:
            try:
                cells = next(csv.reader((line,), dialect))
            except csv.Error:
                cells, problem, taken = irregular_row(first)
                end, damaged = taken[-1][1], any(each[2] for each in taken)
            if '="' in line:
                cells = [_TEXT_FORMULA.sub(r"\1", cell) for cell in cells]
        if damaged:
            problem = encodings.bad_bytes(encoding)
        cells = list(map(str.strip, cells))
        if any(cells):
            yield number, cells, problem, end
