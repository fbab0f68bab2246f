"""What an arrival is: its key, its content's hash and its version."""

from contextlib import nullcontext
from dataclasses import dataclass
from datetime import UTC, tzinfo
from typing import Any

from django.utils.translation import gettext as _

from processors import paths
from processors.contract import Arrival
from processors.failures import Invalid
from processors.files.columns import without_idle_zeros
from processors.templates import local_time, template
from processors.values import dates, numbers
from storage.text import canonical, digest, storable

# A record's marks. It has no version of its own, and sorts by that of an earlier revision:
BORROWED_VERSION = "borrowed_version"
# The id of the first record with a higher version, which came before it. It counts as no later than that one:
STALE_BEHIND = "stale_behind"
# The number of a recent revision with equal content, whose blind sends stand for this one's too:
ECHO_OF = "echo_of"
# Its source says `repeats: always`, so an upsert writes it even if nothing has changed:
ALWAYS = "always"
_BORROWED = "~"


@dataclass(slots=True)
class Identity:
    key: str
    content_hash: str
    # The key is only the content's hash.
    keyless: bool = False
    version: str = ""
    problem: str = ""


def identify(arrival: Arrival, config: dict[str, Any], tz: tzinfo) -> Identity:
    """`config` is the source's. An arrival whose key cannot be worked out gets its hash, and a `problem`."""
    from_file = "row" in arrival.meta
    content = content_hash(
        without_idle_zeros(arrival.data, config.get("text_columns", ())) if from_file else arrival.data
    )
    try:
        key = _key(arrival, config, tz)
        version = _version(arrival, config["version"], tz) if config.get("version") else ""
    except Invalid as failure:
        problem = _("The key cannot be worked out. %(cause)s") % {"cause": failure.message}
        return Identity(content, content, keyless=True, problem=arrival.problem or problem)
    if arrival.problem:
        # Its cells may have slipped, so its key cannot be trusted to replace a good record's.
        return Identity(content, content, keyless=True, problem=arrival.problem)
    # A source that is read anew each period gives a record of its own each time.
    period = f"@{arrival.meta['period']}" if config.get("each") and "period" in arrival.meta else ""
    return Identity((key or content) + period, content, not key, version)


def content_hash(data: paths.Data) -> str:
    """The same for the same fields in another order, or with their names spelt another way."""
    folded = {paths.fold(name): value for name, value in data.items()}
    return digest(canonical(folded if len(folded) == len(data) else data))


def _key(arrival: Arrival, config: dict[str, Any], tz: tzinfo) -> str:
    if not config.get("key"):
        return storable(arrival.key)
    # Two records with an empty id would both be `form-`, and the second would overwrite the first.
    values: list[str] = []

    def seen(text: str) -> str:
        values.append(text := text.strip())
        return text

    form = template(config["key"]).for_key
    # Most keys have no use for the zone, and this runs for every arrival.
    with nullcontext() if form.could_be_released else local_time(tz):
        key = form.text(arrival.data, arrival.meta, seen).strip()
    if not key or (values and not any(values)):
        raise Invalid(_("Its fields are empty."))
    return storable(key)


def _version(arrival: Arrival, source: str, tz: tzinfo) -> str:
    with local_time(tz):
        value = template(source).value(arrival.data, arrival.meta)
    if (number := numbers.number(value)) is not None and number >= 0:
        return f"{number:052.12f}"
    if len(found := dates.readings(value)) == 1:
        return f"{dates.as_moment(found[0], tz).astimezone(UTC):%Y-%m-%dT%H:%M:%S.%f}"
    raise Invalid(_("The version “%(value)s” is not a number or a date.") % {"value": str(value)[:80]})


def rank(version: str, record_id: int, marks: paths.Data | None = None) -> str:
    """Sorts the revisions of a key within a funnel: by version where there is one, then by arrival."""
    if marks and STALE_BEHIND in marks:
        return f"{version} {marks[STALE_BEHIND]:015}.{record_id:015}"
    return f"{version} {record_id:015}{_BORROWED if marks and BORROWED_VERSION in marks else ''}"


def is_newer(rank: str, other: str) -> bool:
    """For revisions of any funnels. One with a version of its own yields to a higher one; else arrival decides."""
    version, _space, arrival = rank.partition(" ")
    other_version, _space, other_arrival = other.partition(" ")
    if version != other_version and are_comparable(version, other_version):
        lower = other if version > other_version else rank
        if not lower.endswith(_BORROWED):
            return version > other_version
    return arrival > other_arrival


def are_comparable(version: str, other: str) -> bool:
    """Both are numbers, or both are dates."""
    return bool(version and other) and ("T" in version) == ("T" in other)
