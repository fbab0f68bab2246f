import re

import pytest

from config.admin.base.editor import page_of
from processors.models import Row, Table
from scheduling.actions import rows
from tests.config.admin.conftest import sign_in
from tests.driver import FORM, SAVE


@pytest.fixture
def deletion(sluice):
    """The address that deletes the first two rows of three."""
    sluice.load(FORM, SAVE)
    sluice.post([{"id": 1}, {"id": 2}, {"id": 3}])
    sluice.drain()
    ticked = "&".join(f"row={row.pk}" for row in Row.objects.exclude(key="3"))
    return f"{page_of(Table.objects.get(), 'delete_rows')}?{ticked}"


def seen(page):
    return {"seen": re.search('name="seen" value="(.*?)"', page.text)[1]}


def test_rows_are_named_and_then_deleted_once(deletion, web, sluice):
    page = web.get(deletion)
    assert ("for good: 2" in page.text, "Written by: Leads" in page.text, len(sluice.table())) == (True, True, 3)
    assert "Rows deleted: 2" in web.post(deletion, seen(page), follow=True).text
    assert "Nothing was deleted" in web.post(deletion, seen(page), follow=True).text
    assert (sluice.table(), sluice.balance()) == ([{"id": 3}], {"received": 3, "delivered": 3})


def test_a_row_that_changed_meanwhile_is_not_deleted(deletion, web):
    page = web.get(deletion)
    rows.write_row("leads", "1", {"id": 1, "name": "New"})
    assert "a row has changed" in web.post(deletion, seen(page)).text
    assert Row.objects.count() == 3


def test_a_rows_page_has_controls_only_for_who_may_use_them(deletion, client):
    address = f"/admin/processors/table/{Table.objects.get().pk}/rows/{Row.objects.first().pk}/"
    for role, may in (("Viewer", False), ("Builder", True)):
        sign_in(client, role)
        page = client.get(address).text
        assert ["rows/delete/?row=" in page, "More fields" in page] == [may, may]
