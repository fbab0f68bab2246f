"""A real browser against a real server. These tests fail, rather than skip, in CI without Chromium."""

import os
import shutil

import pytest
from django.db import connection
from playwright.sync_api import sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="package")
def browser():
    """It must end with this package, since its event loop gets in the way of other tests."""
    path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Install Chromium, or set CHROMIUM to its path.")
    with pytest.MonkeyPatch.context() as patches, sync_playwright() as playwright:
        # Playwright keeps an event loop in this thread, which Django would take for async code.
        patches.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "true")
        launched = playwright.chromium.launch(executable_path=path, args=QUIET)
        yield launched
        launched.close()
        # Under the event loop Django opens a database session of its own, which nothing else can reach to close.
        connection.close()


@pytest.fixture
def page(sluice, admin, live_server, client, browser):
    """Signed in as the admin. Any console error fails the test."""
    client.force_login(admin)
    context = browser.new_context(base_url=live_server.url, viewport={"width": 1360, "height": 900})
    context.add_cookies([{"name": "sessionid", "value": client.cookies["sessionid"].value, "url": live_server.url}])
    context.set_default_timeout(15_000)
    opened, errors = context.new_page(), []

    def note(message):
        if message.type == "error":
            errors.append(f"{message.text} ({message.location['url']})")

    opened.on("console", note)
    opened.on("pageerror", lambda error: errors.append(str(error)))
    yield opened
    for each in browser.contexts:
        each.close()
    assert errors == []
