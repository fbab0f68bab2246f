import gc
from datetime import UTC, datetime

import pytest
import time_machine
from django.test import TransactionTestCase
from django.utils import translation
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings
from hypothesis.internal.conjecture import providers

from config.backup import restoring
from scheduling.periodic import every_minute
from tests import cleaning, empty_tables, selection
from tests.driver import Clock, Sluice
from tests.factories import UserFactory
from tests.fakes.crm import FakeCrm
from tests.fakes.smtp import Mailbox

hypothesis_settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")
# Hypothesis also draws on the literals of whatever source is loaded, so any edit would change every seeded example.
providers._get_local_constants = providers.Constants
TransactionTestCase._fixture_teardown = cleaning.empty
# A connection that stays open keeps its compiled statements, which saves a seventh of a short test.
TransactionTestCase._should_reload_connections = lambda case: False
restoring._migrate = empty_tables.migrate_or_repeat


class OnlyMovingRecords(Sluice):
    def drain(self):
        every_minute.move_records(drain=True)


def pytest_addoption(parser):
    for name, choose in [("first", selection.for_a_first_database), ("second", selection.for_a_second_database)]:
        explanation = f"run the share of the {name} of two databases, since another run covers the rest"
        parser.addoption(f"--{name}-database", dest="share", action="store_const", const=choose, help=explanation)
    parser.addoption("--thorough", action="store_true", help="give both databases every test that opens one")


def pytest_collection_modifyitems(config, items):
    if choose := config.getoption("share"):
        chosen = choose(items, thorough=config.getoption("thorough"))
        config.hook.pytest_deselected(items=list(set(items) - set(chosen)))
        items[:] = chosen
    # At the end of a run these would leave the cores idle.
    items.sort(key=selection.waits_much, reverse=True)


def pytest_collection_finish():
    # Otherwise the collector spends a twentieth of the run looking through the modules and tests, which all stay.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def _default_language():
    """A request leaves its language active in the thread, where the next test would find it."""
    yield
    translation.deactivate()


@pytest.fixture(autouse=True)
def _no_look_at_places(monkeypatch):
    """A run looks by the clock whether its place is wanted, which would make a count of queries depend on speed.

    So would the time that steps get in their parent's transaction, and the pace by which keys are begun ahead.
    """
    monkeypatch.setattr("funnels.leases.LOOK_AT_PLACES_SECONDS", 3600)
    monkeypatch.setattr("scheduling.engine.at_once.SECONDS", 3600)
    monkeypatch.setattr("reliability.delivery.ahead.MOST", 0)


@pytest.fixture
def keys_begun_ahead(_no_look_at_places, monkeypatch):
    """Once a call has been made, each commit begins ten more keys, as if the receiver were very fast."""
    monkeypatch.setattr("reliability.delivery.ahead.SECONDS", 3600)
    monkeypatch.setattr("reliability.delivery.ahead.MOST", 10)


@pytest.fixture
def each_step_by_itself(_no_look_at_places, monkeypatch):
    """No step follows in its parent's transaction, as none that calls a service does."""
    monkeypatch.setattr("scheduling.engine.at_once.SECONDS", -1)


@pytest.fixture
def clock():
    """Monday 1 March 2027, 08:30 in Moscow."""
    with time_machine.travel(datetime(2027, 3, 1, 5, 30, tzinfo=UTC).timestamp(), tick=False) as traveller:
        yield Clock(traveller)


@pytest.fixture
def admin(transactional_db):
    return UserFactory(username="admin", is_superuser=True)


@pytest.fixture
def sluice(admin, settings, tmp_path, caplog, request):
    """Sluice with an empty home and real transactions. Ask for `clock` too, to stop time."""
    if "clock" in request.fixturenames:
        request.getfixturevalue("clock")
    settings.SLUICE_HOME = tmp_path / "home"
    (settings.SLUICE_HOME / "files").mkdir(parents=True)
    yield Sluice() if selection.needs_whole_ticks(request.node) else OnlyMovingRecords()
    # The tick logs a fault and goes on, which would hide a bug from the test.
    if not request.node.get_closest_marker("tick_faults"):
        assert not [
            record.exc_text
            for record in caplog.get_records("call")
            if record.name == "scheduling.periodic.every_second"
        ]


@pytest.fixture
def crm():
    with FakeCrm() as fake:
        yield fake


@pytest.fixture
def mailbox(settings):
    box = Mailbox()
    box.start()
    settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
    settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", box.port
    yield box
    box.stop()
