"""Records what a release offers and stores: python -m tests.compatibility.record CHECKOUT tests/released/VERSION

The product's code comes from CHECKOUT. A file that is already in the folder is left as it is. The stories use all
that today's code has, so an older release needs the stories of its own time.
"""

import json
import os
import sys
import tempfile
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import django
import time_machine
from django.conf import settings
from django.core.management import call_command
from django.test.utils import setup_test_environment

from tests.compatibility import surface

# Monday, 08:30 in Moscow, as in the `clock` fixture.
START = datetime(2027, 3, 1, 5, 30, tzinfo=UTC)


@contextmanager
def _installation():
    from tests.driver import Clock, Sluice
    from tests.factories import UserFactory

    with tempfile.TemporaryDirectory() as home, time_machine.travel(START.timestamp(), tick=False) as traveller:
        settings.SLUICE_HOME = Path(home)
        (settings.SLUICE_HOME / "files").mkdir()
        call_command("flush", interactive=False, verbosity=0)
        UserFactory(username="admin", is_superuser=True)
        yield Sluice(), Clock(traveller)


def _write(path, content):
    if not path.exists():
        path.write_text(json.dumps(content, indent=1, sort_keys=True, ensure_ascii=False) + "\n", encoding="utf-8")


def record(checkout, folder):
    sys.path.insert(0, str(checkout))
    os.environ.update(DJANGO_SETTINGS_MODULE="tests.settings", DATABASE_URL="")
    django.setup()
    assert Path(sys.modules["config"].__file__).is_relative_to(checkout)
    setup_test_environment()
    call_command("migrate", verbosity=0)
    from tests.compatibility import answers, demo, gathered, hashes, in_flight, receivers, typed_keys

    folder.mkdir(exist_ok=True)
    _write(folder / "surface.json", surface.describe(checkout))
    with _installation() as (sluice, clock):
        _write(folder / "answers.json", answers.collect(sluice, clock))
    with _installation() as (sluice, _clock):
        _write(folder / "hashes.json", hashes.work_out(sluice))
    # With the key in the home, the backup carries it.
    settings.SLUICE_ENCRYPTION_KEYS = []
    for name, story in {"in-flight": in_flight, "typed-keys": typed_keys, "gathered": gathered}.items():
        if (folder / f"{name}.zip").exists():
            continue
        with _installation() as (sluice, clock), receivers.crm_holding() as crm:
            sluice.command("rotate_keys")
            _write(folder / f"{name}.json", story.leave(sluice, crm, clock))
            sluice.command("backup", folder / f"{name}.zip")
    if not (folder / "backup.zip").exists():
        with _installation() as (sluice, _clock):
            sluice.command("rotate_keys")
            demo.store(sluice, folder)


if __name__ == "__main__":
    record(*(Path(argument).resolve() for argument in sys.argv[1:]))
