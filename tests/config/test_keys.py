import pytest
from cryptography.fernet import Fernet

from funnels.models import Processor
from processors import keyring, secrets
from processors.failures import Broken
from processors.models import Connection
from tests.driver import FORM, HOOK, PING
from tests.fakes.crm import TOKEN


@pytest.fixture
def in_home(sluice, settings, crm):
    """A funnel with secrets, under a generated key."""
    settings.SLUICE_ENCRYPTION_KEYS = []
    sluice.load(FORM, PING, crm=crm)
    Connection.objects.update(sealed_tokens=secrets.seal({"access": "abc"}))


def opened():
    connection = Connection.objects.get()
    hook = Processor.objects.get(name="form")
    return connection.secrets["token"], hook.secrets["token"], secrets.unseal(connection.sealed_tokens)


def test_after_a_rotation_the_new_key_alone_opens_everything(sluice, settings, in_home):
    (old,) = keyring.current()
    assert ": 3." in sluice.command("rotate_keys")
    new, kept = keyring.current()
    assert (kept, keyring.path().stat().st_mode & 0o777) == (old, 0o600)
    settings.SLUICE_ENCRYPTION_KEYS = [Fernet.generate_key().decode(), new]
    sluice.command("rotate_keys")
    settings.SLUICE_ENCRYPTION_KEYS = settings.SLUICE_ENCRYPTION_KEYS[:1]
    assert opened() == (TOKEN, HOOK, {"access": "abc"})


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "is missing"),
        ("", "is missing"),
        ("junk", "Fernet keys"),
        (Fernet.generate_key().decode(), "another key"),
    ],
    ids=["missing", "empty", "damaged", "wrong"],
)
def test_a_missing_or_wrong_key_is_named_and_left_as_it_is(sluice, in_home, content, said):
    keyring.path().unlink()
    if content is not None:
        keyring.path().write_text(content)
    keyring.make_first()
    assert said in sluice.command("rotate_keys", status=1)
    assert said in sluice.json("doctor", status=1)["checks"]["keys"]["cure"]
    with pytest.raises(Broken, match=said):
        opened()
    assert (keyring.path().read_text() if keyring.path().exists() else None) == content


def test_a_lost_key_can_be_given_up_on_and_still_works_if_it_turns_up(sluice, in_home):
    (old,) = keyring.current()
    keyring.path().unlink()
    assert "entered again: 2." in sluice.command("rotate_keys", "--accept-loss")
    keyring.verify()
    assert "crm" in sluice.json("doctor", status=1)["checks"]["keys"]["detail"]
    keyring.path().write_text(f"{keyring.current()[0]},{old}")
    assert opened() == (TOKEN, HOOK, {})


def test_secrets_can_be_entered_again_after_a_loss(sluice, in_home, crm):
    keyring.path().unlink()
    sluice.command("rotate_keys", "--accept-loss")
    sluice.load(FORM, PING, crm=crm)
    assert (keyring.unreadable(), opened()) == ([], (TOKEN, HOOK, {}))
