"""Small files that only their owner may read, and that nobody ever sees half written."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def _draft(path: Path, text: str) -> Iterator[str]:
    handle, name = tempfile.mkstemp(dir=path.parent)
    try:
        with open(handle, "w") as draft:
            draft.write(text + "\n")
            draft.flush()
            os.fsync(handle)
        yield name
        # What is encrypted next must not outlast, in a power cut, the name of its key.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    finally:
        Path(name).unlink(missing_ok=True)


def stored_key(path: Path, generate: Callable[[], str]) -> str:
    """The key in `path`, made on first use."""
    if not path.exists():
        # A link fails if the name is taken, so processes that start together agree on one key.
        with _draft(path, generate()) as draft, suppress(FileExistsError):
            os.link(draft, path)
    return path.read_text().strip()


def replace(path: Path, text: str) -> None:
    with _draft(path, text) as draft:
        os.replace(draft, path)
