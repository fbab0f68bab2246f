"""Keys that a release stored in the open get sealed, and the funnel goes on as it was."""

from unittest import mock

import pytest
from cryptography.fernet import Fernet

from config.backup import keys
from config.backup.archive import reading
from config.funnel_file import versions
from funnels import sealing
from funnels.models import Processor, Version
from processors.models import Connection
from tests.compatibility import typed_keys
from tests.compatibility.comparing import each_release_with, read
from tests.compatibility.receivers import crm_holding
from tests.driver import FORM, PING


def stored_in_the_open():
    rows = str([list(model.objects.values()) for model in (Processor, Connection, Version)])
    return [key for key in typed_keys.KEYS if key in rows]


@each_release_with("typed-keys.zip")
@pytest.mark.parametrize("way", ["upgrade", "restore"])
def test_they_are_sealed_and_nothing_is_sent_again(clock, sluice, settings, release, way):
    backup, stored = release / "typed-keys.zip", read(release / "typed-keys.json")
    settings.SLUICE_ENCRYPTION_KEYS = []
    if way == "upgrade":
        # With the key at hand, the migration alone must do it.
        with reading(backup) as archive:
            keys.adopt(archive.manifest.keys)
        with mock.patch("config.backup.restoring.sealing"):
            sluice.command("restore", backup, "--force")
    else:
        sluice.command("restore", backup, "--force")
    assert stored_in_the_open() == []
    sluice.command("resume_funnel", "leads")
    sluice.command("rotate_keys")

    with crm_holding(stored["deals"]) as crm:

        def requests_for(record):
            sluice.post(record)
            sluice.drain()
            return typed_keys.requests(crm)

        assert requests_for({"id": 1}) == []
        assert requests_for({"id": 2}) == [[m, t.replace("id=1", "id=2"), *rest] for m, t, *rest in stored["requests"]]
        # No search comes first, so the ledger still knows the receiver's id.
        assert requests_for({"id": 1, "name": "new"})[0][:2] == ["PATCH", "/deals/1?api_key=url-k3y&token=path%2Fk3y"]
        versions.keep(Processor.objects.get(name="form").funnel_id)
        assert Version.objects.count() == 2
        versions.restore(Version.objects.get(number=1))
        assert requests_for({"id": 3})[-1][2] == typed_keys.DROPPED
    assert stored_in_the_open() == []


def test_nothing_is_sealed_under_a_wrong_key(sluice, settings, crm):
    sluice.load(FORM, PING, crm=crm)
    Processor.objects.filter(name="ping").update(config={"path": f"/events?key={typed_keys.IN_PATH}"})
    right, settings.SLUICE_ENCRYPTION_KEYS = settings.SLUICE_ENCRYPTION_KEYS, [Fernet.generate_key().decode()]
    sealing.seal_stored()
    assert stored_in_the_open() == [typed_keys.IN_PATH]
    settings.SLUICE_ENCRYPTION_KEYS += right
    sluice.command("rotate_keys")
    assert stored_in_the_open() == []
    assert Processor.objects.get(name="ping").build().config["path"] == f"/events?key={typed_keys.IN_PATH}"
