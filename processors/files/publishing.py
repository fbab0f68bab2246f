"""Putting a file into the files folder: whole, over no other file, and once for a key.

The content goes into a hidden draft, a receipt is noted, and the draft is renamed. So a receipt
with no draft proves that the file appeared, even if someone has since taken it away.
"""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from typing import IO

from django.conf import settings

from processors.files import folder
from storage import private

RECEIPTS = "export-receipts"
RECEIPT_SECONDS = 365 * 24 * 3600


def publish(name: str, key: str, write: Callable[[IO[bytes]], None]) -> str:
    """Returns the name that the file got: `name`, with a number if that was taken."""
    wanted = folder.root() / name
    with alone() as receipts:
        draft, receipt = wanted.with_name(f".{key}.part"), receipts / key
        if receipt.exists() and not draft.exists():
            return str(receipt.read_text("utf-8"))
        receipt.unlink(missing_ok=True)
        _prune(receipts)
        wanted.parent.mkdir(parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)
        try:
            _store(draft, write)
        except Exception:
            draft.unlink(missing_ok=True)
            raise
        numbered = (wanted.with_stem(f"{wanted.stem}-{number}") for number in count(2))
        path = next(path for path in chain([wanted], numbered) if not os.path.lexists(path))
        name = path.relative_to(folder.root()).as_posix()
        _store(receipt, lambda stream: stream.write(name.encode()))
        draft.rename(path)
        private.sync(path.parent)
    return name


@contextmanager
def alone() -> Iterator[Path]:
    """Gives the folder of receipts. Two workers must not both find the same name free."""
    receipts = settings.SLUICE_HOME / RECEIPTS
    receipts.mkdir(exist_ok=True)
    with (receipts / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield receipts


def _store(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    with path.open("xb") as stream:
        write(stream)
        stream.flush()
        os.fsync(stream.fileno())
    private.sync(path.parent)


def _prune(receipts: Path) -> None:
    for receipt in receipts.glob("[!.]*"):
        if time.time() - receipt.stat().st_mtime > RECEIPT_SECONDS:
            receipt.unlink()
