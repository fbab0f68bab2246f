import pytest


@pytest.fixture
def web(client, admin):
    client.force_login(admin)
    return client
