"""What the sources that read a list page by page share."""

import uuid
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from django import forms
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from processors.contract import Arrival, Page, PollingSource
from processors.failures import Invalid
from processors.paths import Data
from processors.sources import SourceForm
from processors.values import periods
from storage.text import digest, dumps

# Loops are noticed within this many pages; the position would otherwise grow with the list.
REMEMBERED = 100
# A long reply is stored this many rows at a time, since one transaction would keep other funnels from writing.
SLICE_ROWS = 500


class ListForm(SourceForm):
    each = forms.ChoiceField(
        label=gettext_lazy("A new record each"),
        required=False,
        choices=[
            ("", "---------"),
            ("day", gettext_lazy("Day")),
            ("week", gettext_lazy("Week")),
            ("month", gettext_lazy("Month")),
        ],
        help_text=gettext_lazy(
            "Every row comes again each period, with the period added to its key. Templates get meta.period, "
            "meta.start and meta.end, and meta.previous_period, meta.previous_start and meta.previous_end."
        ),
    )


@dataclass
class Fetched:
    arrivals: list[Arrival]
    # Where the next page starts, as JSON. None ends the list.
    cursor: Any = None
    warning: str = ""
    tokens: int = 0
    problem: str = ""
    # Names the list, where one read covers several: two lists may well hold the same page.
    part: str = ""


class PagedSource(PollingSource):
    """Reads a list from start to end. A read that is cut short goes on from its page; the next starts afresh."""

    # For `fetch`: the rows that suit one page, and the dates for templates, which stay the same throughout a read.
    size: int
    meta: Data
    # Settings that were added after positions were first stored. At their defaults, such a position still holds.
    later_settings: Collection[str] = ()

    def fetch(self, cursor: Any, saved: Data) -> Fetched:
        """The page at `cursor`, which is None for the first.

        `saved` is the kind's own, and outlasts the read: keep there what is needed to ask only for what is new.
        Changes to it are stored with the page. It is emptied when the settings change.
        """
        raise NotImplementedError

    def read(self, position: Data, size: int) -> Iterator[Page]:
        settings = self._settings_digest()
        position = position if position.get("settings") == settings else {}
        day = self.context.moment.date()
        today = {"date": day.isoformat(), **periods.describe(day, self.config.get("each") or "day")}
        self.size, self.meta = size, position.get("meta", today)
        saved = dict(position.get("saved", {}))
        yield from self._pages(position, settings, saved)
        if self.context.scheduled and self.meta["period"] != today["period"]:
            # That was the rest of an earlier period's read, so this slot's own period has still to be read.
            self.meta = today
            yield from self._pages({}, settings, saved)

    def _settings_digest(self) -> str:
        changed, _secret = self.form.split(self.config)
        left_out = {*self.form.secret_names(), *(name for name in self.later_settings if name not in changed)}
        return digest(dumps({name: value for name, value in self.config.items() if name not in left_out}))

    def _pages(self, position: Data, settings: str, saved: Data) -> Iterator[Page]:
        cursor, seen = position.get("cursor"), position.get("seen", [])
        unit = position.get("unit") or uuid.uuid4().hex
        begun = position.get("begun", {})
        while True:
            # A reply that is only partly stored must not move `saved`, so its slices keep the place before it.
            before: Data = {"settings": settings, "saved": dict(saved)}
            before |= {"cursor": cursor, "seen": seen, "unit": unit, "meta": self.meta}
            try:
                fetched = self.fetch(cursor, saved)
            except Invalid:
                # A cursor that has expired would be refused for ever, so the next read starts afresh.
                if cursor is not None:
                    yield Page([], {"settings": settings, "saved": dict(saved)}, ends=unit)
                raise
            content = _content(fetched)
            # Each page leaves two digests: its cursor's and its content's.
            seen = [*seen, digest(dumps(cursor))][-2 * REMEMBERED :]
            if content and content in seen:
                warning = _("The service gave the same page again, so the read ended there.")
                fetched = Fetched([], warning=warning, tokens=fetched.tokens)
            elif fetched.cursor is not None and digest(dumps(fetched.cursor)) in seen:
                fetched.cursor, fetched.warning = None, _("The service gave the same cursor again, so the read ended.")
            if self.config.get("each"):
                dates = {name: value for name, value in self.meta.items() if name != "date"}
                for arrival in fetched.arrivals:
                    arrival.meta = {**arrival.meta, **dates}
            # If the reply has changed since it was begun, unread rows may have moved among those that were stored.
            stored = begun["rows"] if begun.get("content") == content else 0
            if stored or len(fetched.arrivals) > max(self.size, SLICE_ROWS):
                yield from _slices(fetched, stored, content, before)
            cursor, seen, begun = fetched.cursor, [*seen, content], {}
            page = Page(fetched.arrivals, {"settings": settings, "saved": dict(saved)}, warning=fetched.warning)
            page.tokens, page.problem = fetched.tokens, fetched.problem
            if cursor is None:
                page.ends = unit
                yield page
                return
            page.unit = unit
            page.position |= {"cursor": cursor, "seen": seen, "unit": unit, "meta": self.meta}
            yield page


def _content(fetched: Fetched) -> str:
    """A digest of the rows, or nothing if there are none."""
    rows = [(arrival.key, arrival.data) for arrival in fetched.arrivals]
    return digest(fetched.part, dumps(rows)) if rows else ""


def _slices(fetched: Fetched, stored: int, content: str, position: Data) -> Iterator[Page]:
    """A page for each slice after the first `stored` rows, except the last slice, which is left in `fetched`."""
    while len(fetched.arrivals) - stored > SLICE_ROWS:
        arrivals = fetched.arrivals[stored : stored + SLICE_ROWS]
        stored += SLICE_ROWS
        reached = {**position, "begun": {"content": content, "rows": stored}}
        yield Page(arrivals, reached, unit=position["unit"], tokens=fetched.tokens, more_in_hand=True)
        fetched.tokens = 0
    fetched.arrivals = fetched.arrivals[stored:]


class SearchSource(PagedSource):
    """Asks each of its `queries` in turn. One that the service refuses does not hold up the others."""

    def search(self, query: str, page: int) -> tuple[list[Arrival], bool]:
        """The hits on a page, counted from 0, and whether to ask for the next."""
        raise NotImplementedError

    def fetch(self, cursor: Any, saved: Data) -> Fetched:
        index, page = cursor or (0, 0)
        query = self.config["queries"][index]
        following = [index + 1, 0] if index + 1 < len(self.config["queries"]) else None
        try:
            arrivals, more = self.search(query, page)
        except Invalid as refusal:
            return Fetched([], following, problem=f"{query[:80]}: {refusal.message}")
        return Fetched(arrivals, [index, page + 1] if more else following, part=f"{index} {page}")
