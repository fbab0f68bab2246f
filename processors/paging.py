"""What the sources that read a list page by page share."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext as _

from processors.contract import Arrival, Page, PollingSource
from processors.paths import Data
from storage.text import digest, dumps

# Loops are noticed within this many pages; the position would otherwise grow with the list.
REMEMBERED = 100


@dataclass
class Fetched:
    arrivals: list[Arrival]
    # Where the next page starts, as JSON. None ends the list.
    cursor: Any = None
    warning: str = ""
    tokens: int = 0


class PagedSource(PollingSource):
    """Reads a list from start to end. A read that is cut short goes on from its page; the next starts afresh."""

    def fetch(self, cursor: Any, saved: Data) -> Fetched:
        """The page at `cursor`, which is None for the first.

        `saved` is the kind's own, and outlasts the read: keep there what is needed to ask only for what is new.
        Changes to it are stored with the page. It is emptied when the settings change.
        """
        raise NotImplementedError

    def read(self, position: Data, size: int) -> Iterator[Page]:
        settings = digest(
            dumps({name: self.config[name] for name in self.config if name not in self.form.secret_names()})
        )
        position = position if position.get("settings") == settings else {}
        cursor, seen, saved = position.get("cursor"), position.get("seen", []), dict(position.get("saved", {}))
        unit = position.get("unit") or uuid.uuid4().hex
        while True:
            fetched = self.fetch(cursor, saved)
            content = digest(dumps([arrival.data for arrival in fetched.arrivals])) if fetched.arrivals else ""
            seen = [*seen, digest(dumps(cursor))][-2 * REMEMBERED :]
            if content and content in seen:
                fetched = Fetched([], warning=_("The service gave the same page again, so the read ended there."))
            elif fetched.cursor is not None and digest(dumps(fetched.cursor)) in seen:
                fetched.cursor, fetched.warning = None, _("The service gave the same cursor again, so the read ended.")
            cursor, seen = fetched.cursor, [*seen, content]
            page = Page(fetched.arrivals, {"settings": settings, "saved": dict(saved)}, warning=fetched.warning)
            page.tokens = fetched.tokens
            if cursor is None:
                page.ends = unit
                yield page
                return
            page.unit = unit
            page.position |= {"cursor": cursor, "seen": seen, "unit": unit}
            yield page
