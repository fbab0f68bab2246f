"""The calls about one sheet. Rows and columns are counted from 0."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import quote

from django.utils.translation import gettext as _

from processors import http, paths
from processors.failures import Broken, Invalid, NotFound, Unavailable, unclear_reply
from processors.services.base import Request
from processors.services.google import Google
from storage.text import digest, dumps

Cell = str | int | float | bool
Grid = list[list[Cell]]
# By row, then by column.
Changes = Mapping[int, Mapping[int, Cell]]

LARGEST_SHEET = 50 * http.MEGABYTE
_FIRST_CELL = re.compile(r"!([A-Z]+)(\d+)(?::[A-Z]+\d+)?$")


def address(row: int, column: int) -> str:
    letters, number = "", column + 1
    while number:
        number, letter = divmod(number - 1, 26)
        letters = chr(ord("A") + letter) + letters
    return f"{letters}{row + 1}"


def _column_of(letters: str) -> int:
    number = 0
    for letter in letters:
        number = number * 26 + ord(letter) - ord("A") + 1
    return number - 1


def _adjacent(columns: Iterable[int]) -> list[list[int]]:
    """`columns` in order, in groups that have no gap."""
    groups: list[list[int]] = []
    for column in sorted(columns):
        if groups and column == groups[-1][-1] + 1:
            groups[-1].append(column)
        else:
            groups.append([column])
    return groups


class SheetApi:
    def __init__(self, service: Google, config: Mapping[str, Any]) -> None:
        self.service, self.spreadsheet, self.name = service, config["spreadsheet"], config["sheet"]
        self.sheet_id = digest(self.spreadsheet, self.name.casefold())
        self._values = f"v4/spreadsheets/{self.spreadsheet}/values"
        # Always in quotes, or a sheet called Q1 would be taken for a cell.
        self._sheet = "'" + self.name.replace("'", "''") + "'"

    def read(self, values: str = "UNFORMATTED_VALUE", dates: str = "SERIAL_NUMBER") -> Grid:
        """The whole sheet in one call, since its rows may move between two."""
        query = {"valueRenderOption": values, "dateTimeRenderOption": dates}
        try:
            reply = self.service.call("GET", self._path(self._sheet), query=query, limit=LARGEST_SHEET)
        except Invalid as refusal:
            raise self._unreadable(refusal) from None
        try:
            # Not `Reply.json`, which would give a number with many digits as text.
            content = json.loads(reply.body)
        except (ValueError, RecursionError):
            content = None
        # An empty sheet has no `values`. Any other reply without them must not pass for one.
        if not isinstance(content, dict) or not content.keys() & {"range", "values"}:
            raise unclear_reply()
        rows = content.get("values", [])
        if not isinstance(rows, list) or not all(isinstance(row, list) for row in rows):
            raise unclear_reply()
        return rows

    def _unreadable(self, refusal: Invalid) -> Broken:
        if isinstance(refusal, NotFound):
            return Broken(_("There is no spreadsheet “%(id)s”.") % {"id": self.spreadsheet})
        if "Unable to parse range" in refusal.message:
            return Broken(_("The spreadsheet has no sheet “%(name)s”.") % {"name": self.name})
        return Broken(refusal.message)

    def write(self, changes: Changes) -> None:
        """All of them or none. Other cells are not named, so a protected column between two does no harm."""
        data = []
        for row, cells in changes.items():
            for columns in _adjacent(cells):
                data.append({"range": self._range(row, columns), "values": [[cells[column] for column in columns]]})
        try:
            self._post(f"{self._values}:batchUpdate", {"valueInputOption": "RAW", "data": data})
        except Invalid as refusal:
            if "exceeds grid limits" in refusal.message:
                # Someone has just deleted rows or columns.
                raise Unavailable(refusal.message) from None
            raise

    def append(self, header_row: int, columns: range, rows: Sequence[Mapping[int, Cell]]) -> tuple[int, int]:
        """Adds rows to the table under that header. Returns the row and the column at which Google began."""
        path = self._path(self._range(header_row, columns))
        values = [[cells.get(column) for column in columns] for cells in rows]
        try:
            reply = self._post(f"{path}:append?valueInputOption=RAW&insertDataOption=INSERT_ROWS", {"values": values})
        except Invalid as refusal:
            # The sheet is full or protected, so no other row would pass.
            raise Broken(refusal.message, uncertain=refusal.uncertain) from None
        found = _FIRST_CELL.search(str(paths.find(reply.json(), "updates.updatedRange")))
        if not found:
            raise unclear_reply()
        return int(found[2]) - 1, _column_of(found[1])

    def _post(self, path: str, body: Any) -> http.Reply:
        """Goes at once, as rows may move while it waits. The caller takes its turn under the rate limit afterwards."""
        request = Request("POST", self.service.url(path), {"Content-Type": "application/json"}, dumps(body).encode())
        reply = self.service.exchange(request, changes=True)
        if failure := self.service.failure(reply):
            raise failure
        return reply

    def _path(self, cells: str) -> str:
        return f"{self._values}/{quote(cells, safe='')}"

    def _range(self, row: int, columns: Sequence[int]) -> str:
        return f"{self._sheet}!{address(row, columns[0])}:{address(row, columns[-1])}"
