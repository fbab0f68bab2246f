import pytest
from django.contrib.auth.models import User


@pytest.fixture
def olga(admin):
    return User.objects.create(username="olga")


@pytest.fixture
def steps(sluice):
    """A record's steps as `trace --json` gives them, by name."""

    def of(key="1", revision=-1):
        return {each["processor"]: each for each in sluice.json("trace", "leads", key)["revisions"][revision]["steps"]}

    return of
