"""JSON Lines: one object a line, read a line at a time."""

import json
from collections.abc import Iterator
from typing import IO

from django.utils.translation import gettext as _

from processors.files import encodings, grid, objects
from processors.files.base import MEGABYTE, Options
from processors.paths import Data
from storage.text import parse, storable

_LONGEST_LINE = 10 * MEGABYTE
# This much of a line that is too long or too deep goes to the queue.
_KEPT = 10_000


def survey(stream: IO[bytes], options: Options) -> Data:
    encoding, start = encodings.detect(stream, options.encoding)
    layout = objects.survey(_entries(stream, encoding, 0, start), options, start)
    cut_short = layout.pop("ends_short") and not encodings.ends_line(stream, encoding)
    return {**layout, "encoding": encoding, "cut_short": cut_short}


def read(stream: IO[bytes], layout: Data, cursor: list[int]) -> Iterator[grid.Record]:
    return objects.records(_entries(stream, layout["encoding"], *cursor), layout)


def _entries(stream: IO[bytes], encoding: str, number: int, offset: int) -> Iterator[objects.Entry]:
    errors = encodings.lossless(encoding)
    with encodings.text_from(stream, encoding, offset) as text:
        while line := text.readline(_LONGEST_LINE):
            number += 1
            offset += len(line.encode(encoding, errors))
            piece, is_too_long = line, False
            while len(piece) == _LONGEST_LINE and piece[-1] not in "\r\n":
                piece, is_too_long = text.readline(_LONGEST_LINE), True
                offset += len(piece.encode(encoding, errors))
            if is_too_long:
                yield number, {"text": storable(line[:_KEPT])}, _("The line is over 10 MB long."), offset
                continue
            line = line.replace("\0", "").strip("\ufeff\x1a \t\r\n")
            if line and not line.startswith(("```", "//")):
                yield number, *_fields(line, encoding), offset


def _fields(line: str, encoding: str) -> tuple[Data, str]:
    if (clean := storable(line)) != line:
        return {"text": clean}, encodings.bad_bytes(encoding)
    try:
        return objects.fields(parse(line.removesuffix(",")))
    except RecursionError:
        return {"text": line[:_KEPT]}, objects.too_deep()
    except json.JSONDecodeError as error:
        problem = _("It is not JSON at character %(place)d: %(cause)s.") % {"place": error.colno, "cause": error.msg}
        return {"text": line}, problem
    except (ValueError, ArithmeticError):
        return {"text": line}, _("A number is too long.")
