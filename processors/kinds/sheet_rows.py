import copy
import hashlib
from functools import cached_property
from typing import Any

from django.utils.translation import gettext_lazy as _

from processors.contract import Arrival, Context
from processors.files import forms as file_forms
from processors.paging import Fetched, ListForm, PagedSource
from processors.paths import Data
from processors.services.google import Google
from processors.sheets import reading
from processors.sheets.api import SheetApi
from processors.sheets.forms import SheetForm
from storage.text import dumps

# A sheet that changes between the runs of one read is begun this many times.
MOST_READS = 3


def _as_for_files(name: str) -> Any:
    return copy.deepcopy(file_forms.ReaderForm.base_fields[name])


class SheetRowsForm(SheetForm, ListForm):
    field_order = ["connection", "spreadsheet", "sheet", "header_row", "text_columns", "decimal", "date_order"]

    header_row = _as_for_files("header_row")
    text_columns = _as_for_files("text_columns")
    decimal = _as_for_files("decimal")
    date_order = _as_for_files("date_order")


class SheetRows(PagedSource):
    name = "sheet_rows"
    title = _("Rows of a Google sheet")
    help = _("Reads every row of a Google sheet, as a file is read. Set the key, or an edited row is a new record.")
    form = SheetRowsForm
    summary_fields = ("sheet",)
    context: Context[Google]

    @cached_property
    def rows(self) -> list[Arrival]:
        """Read once a run, so that none slips between two pages."""
        return reading.arrivals(SheetApi(self.context.service, self.config), file_forms.options(self.config))

    @cached_property
    def marks(self) -> list[str]:
        """For each count of rows, a hash of that many from the top."""
        running, marks = hashlib.blake2b(digest_size=8), [""]
        for row in self.rows:
            running.update(dumps(row.data).encode())
            marks.append(running.hexdigest())
        return marks

    def fetch(self, cursor: Any, saved: Data) -> Fetched:
        reads, start, mark = cursor or (1, 0, "")
        if start >= len(self.marks) or self.marks[start] != mark:
            # The rows that an earlier run took have changed, so unread ones may have moved among them.
            # With `repeats: always`, reading anew would send them twice.
            if reads >= MOST_READS or self.config["repeats"] == "always":
                problem = _("The sheet changed between runs, so its end was not read. Raise the records in one run.")
                return Fetched([], problem=str(problem))
            reads, start = reads + 1, 0
        end = start + self.size
        following = [reads, end, self.marks[end]] if end < len(self.rows) else None
        return Fetched([copy.copy(row) for row in self.rows[start:end]], following, part=f"{reads} {start}")
