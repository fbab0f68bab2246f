"""The home folder."""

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
