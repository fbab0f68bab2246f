"""A feed that comes as one reply, and is stored in slices."""

import pytest

from funnels import deferred
from funnels.models import Progress, Record
from processors import http, paging
from processors.kinds.shared import list_replies
from scheduling.engine import reading
from storage import turns
from tests.driver import SAVE
from tests.fakes.server import Answer, FakeServer


def catalogue(ids):
    offers = "".join(f'<offer id="{each}"><at>{each}</at></offer>' for each in ids)
    return f'<yml_catalog date="1"><shop><name>Tea</name><offers>{offers}</offers></shop></yml_catalog>'


@pytest.fixture
def supplier(monkeypatch):
    monkeypatch.setattr(paging, "SLICE_ROWS", 2)
    with FakeServer(lambda call: Answer(200, fake.feed.encode(), {"Content-Type": "text/xml"})) as fake:
        fake.feed = catalogue("12345")
        yield fake


@pytest.fixture
def stored(monkeypatch):
    """The number of rows in each transaction. The one whose place is `fails_at` is lost."""

    class Sizes(list):
        fails_at = None

    sizes, admit = Sizes(), reading._admit

    def noting(job, kind, page):
        if len(sizes) == sizes.fails_at:
            sizes.fails_at = None
            raise RuntimeError
        sizes.append(len(page.arrivals))
        return admit(job, kind, page)

    monkeypatch.setattr(reading, "_admit", noting)
    return sizes


def load(sluice, supplier, **config):
    source = {"name": "feed", "kind": "http_list", "run_size": 3}
    source["config"] = {"connection": "supplier", "format": "xml", **config}
    sluice.load(source, SAVE, connections={"supplier": {"kind": "http", "url": supplier.url}})


def keys():
    return "".join(Record.objects.order_by("pk").values_list("key", flat=True))


def test_a_long_reply_is_fetched_once_and_stored_in_slices(sluice, supplier, stored):
    load(sluice, supplier)
    sluice.run()
    assert (keys(), stored, len(supplier.calls)) == ("12345", [2, 2, 1], 1)
    assert sluice.balance() == {"received": 5, "delivered": 5}


def test_a_reply_that_was_cut_short_goes_on_after_its_stored_rows(sluice, supplier, stored):
    load(sluice, supplier, repeats="always", since_field="at")
    stored.fails_at = 1
    sluice.run(status=None)
    assert (keys(), Progress.objects.get(processor__name="feed").position["saved"]) == ("12", {})
    sluice.run()
    assert keys() == "12345"
    assert Progress.objects.get(processor__name="feed").position["saved"]["since"] == "5"


def test_a_reply_that_changed_after_it_was_cut_short_is_read_from_its_start(sluice, supplier, stored):
    load(sluice, supplier)
    stored.fails_at = 1
    sluice.run(status=None)
    supplier.feed = catalogue("62345")
    sluice.run()
    assert keys() == "126345"


def test_the_later_row_of_a_key_counts_in_whichever_slice_it_is(sluice, supplier):
    supplier.feed = catalogue("12341").replace("<at>1</at>", "<at>old</at>", 1)
    load(sluice, supplier)
    sluice.run()
    sluice.run()
    assert [row["at"] for row in sluice.table() if row["@id"] == "1"] == ["1"]
    assert Record.objects.filter(key="1").count() <= 2


@pytest.mark.parametrize("ids", ["", "1", "12"])
def test_a_catalogue_gives_its_offers_with_no_setting(sluice, supplier, ids):
    supplier.feed = catalogue(ids)
    load(sluice, supplier)
    sluice.run()
    assert keys() == ids


def test_a_wrong_items_is_told_where_the_lists_are(sluice, supplier):
    load(sluice, supplier, items="offers.offer")
    assert "It holds: yml_catalog.shop.offers.offer," in sluice.run(status=1)


def test_rows_that_changed_back_are_admitted_in_batches_that_wait_their_turn(sluice, supplier, monkeypatch):
    monkeypatch.setattr(reading, "DEFERRED_BATCH", 2)
    load(sluice, supplier)
    first, taken, take = supplier.feed, [], deferred.take

    def noting(*arguments):
        rows = take(*arguments)
        taken.append((len(rows), turns._writer.is_patient))
        return rows

    monkeypatch.setattr(deferred, "take", noting)
    for feed in (first, first.replace("<at>", "<at>new "), first):
        supplier.feed = feed
        sluice.run()
    assert taken == [(2, True), (2, True), (0, True)]
    assert sorted(row["at"] for row in sluice.table()) == list("12345")


def test_a_list_has_its_own_limit_on_a_reply(sluice, supplier, monkeypatch):
    monkeypatch.setattr(http, "REPLY_LIMIT", 10)
    load(sluice, supplier)
    sluice.run()
    assert keys() == "12345"
    monkeypatch.setattr(list_replies, "LARGEST_REPLY", 10)
    assert "The reply is over" in sluice.run(status=1)
