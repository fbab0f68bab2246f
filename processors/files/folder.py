"""The one folder that processors may read, and the files in it."""

import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import IO

from django.conf import settings
from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from processors.failures import Broken
from processors.files.base import Unreadable

# A file is taken once it has not changed for this long.
QUIET_SECONDS = 1.0
_WILDCARD = re.compile(r"[*?]|\[.+\]")
_TEMPORARY = re.compile(r"(^|/)(\.|~\$)|(\.(part|partial|filepart|tmp|temp|crdownload|swp)|~)$", re.IGNORECASE)


def root() -> Path:
    return (settings.SLUICE_HOME / "files").resolve()


def validate_pattern(pattern: str) -> None:
    # Windows rules see both kinds of slash, and drives.
    path = PureWindowsPath(pattern)
    if path.anchor or ".." in path.parts or not path.parts or not _is_inside(root() / pattern):
        raise ValidationError(_("Enter a path inside the files folder, such as leads/*.csv."))
    if any("**" in part and part != "**" for part in path.parts):
        raise ValidationError(_("** stands for any folders, so put it between slashes: leads/**/*.csv."))


def _is_inside(path: Path) -> bool:
    try:
        return Path(os.path.realpath(path)).is_relative_to(root())
    except ValueError:
        return False


def matches(pattern: str) -> dict[str, Path]:
    """The files that `pattern` names, in order of name."""
    base = root()
    try:
        validate_pattern(pattern)
        if os.path.isfile(base / pattern):
            found = [base / pattern]
        elif _WILDCARD.search(pattern):
            found = [path for path in base.glob(_widened(pattern)) if os.path.isfile(path)]
            found = [path for path in found if not _TEMPORARY.search(path.relative_to(base).as_posix())]
        elif os.path.isdir(base / pattern):
            raise Broken(_("“%(path)s” is a folder. Add a pattern, such as /*.csv.") % {"path": pattern})
        else:
            raise Broken(_("There is no file “%(path)s” in %(folder)s.") % {"path": pattern, "folder": base})
    except ValidationError as error:
        raise Broken(f"{pattern}: {error.messages[0]}") from None
    except OSError as error:
        raise Broken(f"{pattern}: {error.strerror}.") from None
    return {_name(path.relative_to(base)): path for path in sorted(found)}


def _widened(pattern: str) -> str:
    """`*.csv` also finds `LEADS.CSV`, and a final `**` finds files."""
    if pattern.endswith("**"):
        return f"{pattern}/*"
    return re.sub(r"[A-Za-z](?=\w*$)", lambda letter: f"[{letter[0]}{letter[0].swapcase()}]", pattern)


def _name(path: Path) -> str:
    """A name that can be stored and shown on one line, whatever bytes it has on disk."""
    name = os.fsencode(path.as_posix()).decode("utf-8", "backslashreplace")
    return name.replace("\n", "\\n").replace("\r", "\\r")


def open_file(path: Path) -> IO[bytes]:
    if not _is_inside(path):
        raise Unreadable(_("It is a link that leads out of the files folder."))
    return path.open("rb")


def stamp(path: Path) -> str:
    """Differs after any write. The change time gives away a copy that kept its size and its date."""
    try:
        status = path.stat()
    except OSError:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def age(path: Path) -> float:
    """Seconds since the last write. A file server's clock may be a little ahead of ours."""
    return abs(time.time() - path.stat().st_mtime)


def let_settle(paths: Iterable[Path]) -> None:
    """Wait, once for all `paths`, until a file that is still being written would have a new stamp."""
    pause = 0.0
    for path in paths:
        with suppress(OSError):
            pause = max(pause, QUIET_SECONDS - age(path))
    if pause:
        time.sleep(pause)
