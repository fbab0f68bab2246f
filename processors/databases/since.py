"""Where the next read of a query starts.

A row gets its time or its number before it is committed, so it may appear after rows that have greater ones.
The next read therefore starts some way back, and what it reads again counts as duplicates.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext as _

from processors.failures import Broken
from processors.paths import Data
from processors.values.dates import ISO, as_moment

# Some tables write the year 1 for "never", and nothing can be taken away from that.
_LONG_AGO = datetime(1900, 1, 1, tzinfo=UTC)


def moment_of(value: Any) -> datetime | None:
    with suppress(ValueError):
        if isinstance(value, str) and ISO.fullmatch(value):
            return datetime.fromisoformat(value)
    return None


def following(state: Data, greatest: Any, began: datetime, overlap: timedelta, zone: tzinfo) -> Data:
    """The next read's state, which has its `since`. The present read started at `began`, and found `greatest`."""
    if greatest == "infinity":
        greatest = began.isoformat()
    moment = moment_of(greatest)
    if moment is not None:
        return {"since": _earlier_time(state["since"], greatest, moment, began, overlap, zone)}
    if greatest is not None and not _is_number(greatest):
        # Such text sorts by its letters, so a new row need not come after it.
        raise Broken(_("`since_field` needs times or numbers, and has “%(value)s”.") % {"value": str(greatest)[:80]})
    return _earlier_number(state, greatest, began, overlap)


def _earlier_number(state: Data, greatest: Any, began: datetime, overlap: timedelta) -> Data:
    """A number does not say when it was given out, so each greatest one is kept in `marks` with when it was seen.

    The next read starts at the last one that was seen `overlap` ago or earlier.
    """
    marks = list(state.get("marks", []))
    if greatest is not None and (not marks or marks[-1][1] != greatest):
        marks.append([timezone.now().timestamp(), greatest])
    settled = [number for seen_at, number in marks if not overlap or seen_at <= (began - overlap).timestamp()]
    return {"since": settled[-1] if settled else state["since"], "marks": marks[len(settled) :]}


def _is_number(value: Any) -> bool:
    """A decimal that a float would round is text."""
    return type(value) in (int, float) or bool(re.fullmatch(r"-?[0-9]+\.[0-9]+", str(value)))


def _earlier_time(since: Any, text: str, greatest: datetime, began: datetime, overlap: timedelta, zone: tzinfo) -> Any:
    # One row that is dated in the future must not hide all that come before that day.
    latest = max(min(as_moment(greatest, zone), began), _LONG_AGO)
    if not greatest.tzinfo and as_moment(greatest, zone) > timezone.now():
        # Nothing then shows whether the column is in local time or in UTC, so the earlier one counts.
        latest -= max(began.astimezone(zone).utcoffset() or timedelta(), timedelta())
    start = (latest.astimezone(UTC) - overlap).astimezone(zone)
    if not greatest.tzinfo:
        # When the clocks go back, the times of an hour are given out twice.
        repeated = start.replace(fold=1).astimezone(UTC) - start.replace(fold=0).astimezone(UTC)
        start = start.replace(tzinfo=None) - repeated
    if (before := moment_of(since)) and as_moment(before, zone) >= as_moment(start, zone):
        return since
    # Spelt as the column is: a day alone, or with its own separator before the time.
    return start.isoformat(text[10]) if len(text) > 10 else start.date().isoformat()
