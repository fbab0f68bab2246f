import pytest

from funnels.leases import Lease


@pytest.fixture
def waits(monkeypatch):
    """The seconds that runs would have waited in place. The stopped clock would never end such a wait."""
    asked = []
    monkeypatch.setattr(Lease, "sleep", lambda lease, seconds: asked.append(round(seconds, 3)))
    return asked


@pytest.fixture
def send(sluice):
    """Posts a lead for each id, and does the work."""

    def post(*ids, **options):
        sluice.post([{"id": each} for each in ids], **options)
        sluice.drain()

    return post


@pytest.fixture
def later(sluice, clock):
    """Moves the clock, and does the work that has come due."""

    def advance(**span):
        clock.advance(**span)
        sluice.drain()

    return advance
