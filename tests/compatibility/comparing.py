"""Whether today's code offers all that a release did."""

import json
from pathlib import Path

import pytest

RELEASED = Path(__file__).parent.parent / "released"
# Under this name a description lists what a caller must give. That list may shrink, and never grow.
MUST_GIVE = "must give"


def releases_with(name):
    folders = sorted(path.parent for path in RELEASED.glob(f"*/{name}"))
    assert folders, f"no release has {name}"
    return folders


def each_release_with(name):
    return pytest.mark.parametrize("release", releases_with(name), ids=lambda folder: folder.name)


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def breaks(released, today, place=""):
    """A line for each thing that is gone or changed. Objects and lists may have gained members."""
    if isinstance(released, dict) and isinstance(today, dict):
        found = []
        for name, value in released.items():
            if name not in today:
                found.append(f"{place}/{name} is gone")
            elif name == MUST_GIVE:
                found += [f"{place} now requires {each}" for each in today[name] if each not in value]
            else:
                found += breaks(value, today[name], f"{place}/{name}")
        return found
    if isinstance(released, list) and isinstance(today, list):
        return [f"{place} has lost {each!r}" for each in released if each not in today]
    return [] if released == today else [f"{place} was {released!r}, and is {today!r}"]
