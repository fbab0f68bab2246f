"""The home folder, and the keys generated in it."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs
from django.core.exceptions import ImproperlyConfigured

PROJECT = Path(__file__).resolve().parent.parent
IN_CHECKOUT = (PROJECT / "manage.py").exists() and (PROJECT / "templates").is_dir()


def prepare(configured: str) -> Path:
    default = PROJECT / "var" if IN_CHECKOUT else platformdirs.user_data_path("sluice")
    home = Path(configured or default).expanduser().resolve()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        (home / "files").mkdir(exist_ok=True)
    except OSError as error:
        raise ImproperlyConfigured(f"SLUICE_HOME: cannot use {home}: {error.strerror}.") from error
    return home


def stored_key(path: Path, generate: Callable[[], str]) -> str:
    """The key in `path`, made on first use and readable by its owner alone."""
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
            draft.write(generate() + "\n")
            draft.flush()
            os.fsync(draft.fileno())
            # A link fails if the name is taken, so processes that start together agree on one key.
            try:
                os.link(draft.name, path)
            except FileExistsError:
                return path.read_text().strip()
    return path.read_text().strip()
