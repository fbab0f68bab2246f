"""MySQL's types: what a column holds, and how values pass between a query and a record."""

import re
from dataclasses import replace
from datetime import datetime, tzinfo
from typing import Any

from pymysql.constants import FIELD_TYPE

from processors.databases.columns import Column, Family, decimal_bounds, whole_bounds
from processors.templates import as_text
from storage.text import parse

WHOLE_TYPES = (FIELD_TYPE.TINY, FIELD_TYPE.SHORT, FIELD_TYPE.INT24, FIELD_TYPE.LONG, FIELD_TYPE.LONGLONG)
_FRACTIONAL_TYPES = (FIELD_TYPE.NEWDECIMAL, FIELD_TYPE.FLOAT, FIELD_TYPE.DOUBLE)
_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
_FAMILIES: dict[str, Family] = {
    **dict.fromkeys((*_BITS, "year", "bit"), "integer"),
    **dict.fromkeys(("decimal", "float", "double"), "decimal"),
    **dict.fromkeys(("binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob"), "binary"),
    **dict.fromkeys(("geometry", "point", "linestring", "polygon"), "binary"),
    "date": "date",
    "datetime": "datetime",
    "timestamp": "instant",
    "time": "time",
    "json": "json",
    "uuid": "uuid",
}
_TYPE = re.compile(r"(\w+)(?:\(([0-9]+)(?:,([0-9]+))?\))?")


def column(name: str, declared: str | bytes, nullable: str, _key: str, default: Any, extra: str) -> Column:
    """From a row of SHOW COLUMNS."""
    shown = declared.decode() if isinstance(declared, bytes) else declared
    parts = _TYPE.match(shown)
    assert parts
    base, size, scale = parts[1], int(parts[2] or 0), int(parts[3] or 0)
    family = "flag" if base in ("tinyint", "bit") and size == 1 else _FAMILIES.get(base, "text")
    generated = "VIRTUAL" in extra or "STORED" in extra
    has_default = default is not None or bool(extra)
    found = Column(name, shown[:60], family, nullable == "YES", has_default, generated)
    if base in _BITS:
        return replace(found, scale=0, bounds=whole_bounds(_BITS[base], signed="unsigned" not in shown))
    if base in ("bit", "year"):
        return replace(found, scale=0, bounds=whole_bounds(size, signed=False) if base == "bit" else (1901, 2156))
    if base == "decimal":
        return replace(found, scale=scale, bounds=decimal_bounds(size, scale))
    if family in ("datetime", "instant", "time"):
        return replace(found, scale=size)
    return replace(found, length=size) if base in ("char", "varchar") else found


def literal(value: Any) -> str:
    """A value for a person's query.

    The driver binds by escaping, which holds only outside quotes. Hexadecimal is harmless wherever it lands.
    A number goes as text too, or 7 would find `007` and `7b`.
    """
    if value is None or isinstance(value, bool):
        return {None: "NULL", True: "TRUE", False: "FALSE"}[value]
    return f" _utf8mb4 X'{as_text(value).encode(errors='replace').hex()}' "


def as_json(cell: str | bytes | None, type_code: int, offset: tzinfo, zone: tzinfo) -> Any:
    """A cell as a record holds it, in the forms that PostgreSQL's JSON has. `offset` is the session's."""
    if cell is None:
        return None
    if isinstance(cell, bytes):
        return int.from_bytes(cell) if type_code == FIELD_TYPE.BIT else "\\x" + cell.hex()
    if type_code in WHOLE_TYPES or type_code == FIELD_TYPE.YEAR:
        return int(cell)
    if type_code in _FRACTIONAL_TYPES:
        # Without the zeros of ZEROFILL, which JSON does not allow.
        return parse(re.sub(r"^0+(?=[0-9])", "", cell))
    if type_code in (FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP):
        try:
            moment = datetime.fromisoformat(cell)
        except ValueError:
            # Such as 0000-00-00.
            return cell
        if type_code == FIELD_TYPE.TIMESTAMP:
            moment = moment.replace(tzinfo=offset).astimezone(zone)
        return moment.isoformat()
    return parse(cell) if type_code == FIELD_TYPE.JSON else cell
