"""Files that only their owner may read, and that nobody ever sees half written."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


@contextmanager
def replacing(path: Path, publish: Callable[[str, Path], None] = os.replace) -> Iterator[IO[bytes]]:
    """A draft that becomes `path` once it is whole and on the disk."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".sluice-", suffix=".part", delete=False) as draft:
        try:
            yield draft
            draft.flush()
            os.fsync(draft.fileno())
            publish(draft.name, path)
        finally:
            Path(draft.name).unlink(missing_ok=True)
    sync(path.parent)


def sync(directory: Path) -> None:
    """Make the names in a folder outlast a power cut."""
    # Some network file systems cannot do this.
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def stored_key(path: Path, generate: Callable[[], str]) -> str:
    """The key in `path`, made on first use."""
    if not path.exists():
        # A link fails if the name is taken, so processes that start together agree on one key.
        with suppress(FileExistsError), replacing(path, os.link) as draft:
            draft.write(f"{generate()}\n".encode())
    return path.read_text().strip()
