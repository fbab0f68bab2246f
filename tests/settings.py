"""The product's settings, in a throwaway home. DATABASE_URL picks the database, as it does for users."""

import atexit
import os
import shutil
import tempfile

from cryptography.fernet import Fernet

_home = tempfile.mkdtemp(prefix="sluice-test-")
atexit.register(shutil.rmtree, _home, ignore_errors=True)
os.environ.update(
    SLUICE_HOME=_home,
    SLUICE_URL="http://127.0.0.1:8000",
    SLUICE_TIME_ZONE="Europe/Moscow",
    SLUICE_LANGUAGE="en",
    SLUICE_MAX_RUNS="5",
    SLUICE_ALLOWED_NETWORKS="127.0.0.0/8",
    SLUICE_ENCRYPTION_KEYS=Fernet.generate_key().decode(),
    EMAIL_URL="",
)
# Set even when empty, so that a developer's .env cannot point the tests at real data.
os.environ.setdefault("DATABASE_URL", "")

from config.settings import *  # noqa: E402, F403
from config.settings import DATABASES  # noqa: E402

if DATABASES["default"]["ENGINE"] == "storage.sqlite":
    # A file, because threads and worker processes share it.
    DATABASES["default"]["TEST"] = {"NAME": os.path.join(_home, "test.sqlite3")}
    DATABASES["default"]["OPTIONS"]["init_command"] += ";PRAGMA synchronous=OFF"
    # Room for the statements that most tests have in common.
    DATABASES["default"]["OPTIONS"]["cached_statements"] = 2000
# Otherwise each test's client lists every static file first. A real `serve` does not use these settings.
WHITENOISE_AUTOREFRESH = True
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher", "django.contrib.auth.hashers.PBKDF2PasswordHasher"]
