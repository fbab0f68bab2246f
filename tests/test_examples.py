"""Each example, started from the admin and run end to end against the fakes."""

from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

import pytest
from django.urls import reverse
from django.utils import timezone

from config import examples
from funnels.models import Funnel, Processor
from processors.models import Connection
from scheduling.actions import editing
from scheduling.actions import rows as row_actions
from scheduling.models import Schedule
from scheduling.triggers import schedules
from tests import test_vendor_examples
from tests.fakes import commerce, prospecting, telegram
from tests.fakes.bitrix24 import FakeBitrix24
from tests.fakes.contacts import FakeContacts
from tests.fakes.model import FakeModel, completion
from tests.fakes.server import Answer, FakeServer
from tests.fakes.smtp import text_of


@pytest.fixture
def connect(sluice):
    with ExitStack() as stack:

        def serve(fake, kind, name="", path="", **settings):
            connection = Connection(name=name or f"my-{kind}", kind=kind)
            given = {"url": stack.enter_context(fake).url + path, **settings}
            editing.save_connection(connection, connection.settings_form.parse(given))
            return fake

        yield serve


@pytest.fixture
def bitrix(connect):
    fake = FakeBitrix24()
    return connect(fake, "bitrix24", url=fake.connection["url"])


@pytest.fixture
def bot(connect):
    return connect(telegram.FakeTelegram(), "telegram", token=telegram.TOKEN)


@pytest.fixture
def start(sluice, clock, client, admin):
    def from_example(name, slug="leads", **connections):
        client.force_login(admin)
        page = reverse("admin:funnels_funnel_examples")
        assert f"?example={name}" in client.get(page).text
        form = client.get(page, {"example": name}).context["sections"][0].form
        chosen = {field.name: field.value() for field in form}
        assert client.post(f"{page}?example={name}", {**chosen, **connections, "slug": slug}).status_code == 302
        for schedule in Schedule.objects.filter(funnel__slug=slug):
            assert not schedule.enabled
            schedule.enabled = True
            schedules.save(schedule)
        return Funnel.objects.get(slug=slug)

    return from_example


def at(sluice, clock, time):
    clock.set(time)
    sluice.drain()


def to_others(mailbox):
    return [mail for mail in mailbox.mails if mail["To"] != "admin@example.com"]


def test_every_example_has_a_test():
    tests = {*globals(), *vars(test_vendor_examples)}
    untested = [name for name in examples.TITLES if f"test_{name.replace('-', '_')}" not in tests]
    # That one is a whole job: tests/jobs/test_client_reports.py.
    assert untested == ["client-report"]


def test_site_form(sluice, start, bitrix, bot):
    start("site-form")
    row_actions.write_row("managers", "Kazan", {"manager": 7})
    token = Processor.objects.get(name="form").secrets["token"]
    sluice.post({"Name": "Ann", "Phone": "8 900 000-00-01", "region": "kazan", "amount": "1 500"}, token)
    sluice.post({"Phone": "+7 (900) 000 00 01"}, token)
    sluice.drain()
    assert bitrix.held("contact", "phones") == [["+79000000001"]]
    assert sorted(bitrix.held("deal", "responsible")) == [1, 7]
    assert sorted(call.json["text"] for call in bot.calls) == [
        "New lead: Ann, +79000000001",
        "New lead: no name, +79000000001",
    ]
    assert sluice.balance() == {"received": 2, "delivered": 2}


def test_leads_in_turn(sluice, start, bitrix):
    start("leads-in-turn")
    token = Processor.objects.get(name="form").secrets["token"]
    sluice.post([{"name": f"Client {n}", "phone": f"+7900000000{n}"} for n in range(6)], token)
    sluice.drain()
    sluice.post({"name": "Back again", "phone": "8 (900) 000-00-04"}, token)
    sluice.drain()
    managers = dict(zip(bitrix.held("lead", "title"), bitrix.held("lead", "responsible"), strict=True))
    assert managers == {**{f"Site: Client {n}": n % 3 + 1 for n in range(6)}, "Site: Back again": 2}


def test_prospecting(sluice, clock, start, connect, bitrix):
    connect(prospecting.FakeDaData(), "dadata", api_key=prospecting.KEY)
    model = connect(FakeModel(), "openai")
    model.reply = completion({"reason": "It makes things.", "fit": True})
    search = start("prospecting").processors.get(name="search")
    editing.save_processor(search, search.settings_form.parse({**search.open_config, "queries": ["акме"]}))
    for day in ("2027-03-02", "2027-03-03"):
        at(sluice, clock, f"{day} 07:00")
    sluice.command("packets", "approve", "leads", "--processor", "lead")
    sluice.drain()
    assert (bitrix.held("lead", "title"), len(model.calls)) == (["ООО АКМЕ"], 1)


def test_vacancies(sluice, clock, start, connect, bot):
    site = connect(prospecting.FakeHeadHunter(), "headhunter", token=prospecting.KEY, contact="me@example.com")
    start("vacancies")
    for time in ("09:00", "09:30"):
        clock.set(f"2027-03-01 {time}")
        site.published.append(timezone.now() - timedelta(minutes=10))
        sluice.drain()
    assert [call.json["text"][-9:] for call in bot.calls] == ["vacancy/1", "vacancy/2"]


def test_contact_check(sluice, clock, start, bitrix, mailbox):
    bitrix.seed_contact("Good", "+79000000001", "good@example.com")
    bitrix.seed_contact("Bad", "12345", "bad@example.com")
    start("contact-check")
    for day in ("2027-03-08", "2027-03-15"):
        at(sluice, clock, f"{day} 08:00")
    assert [("12345" in text_of(mail), "Good" in text_of(mail)) for mail in to_others(mailbox)] == [(True, False)] * 2


def test_approval(sluice, start, bitrix, tmp_path):
    start("approval")
    (path := tmp_path / "list.csv").write_text("name,phone\nAnn,89000000001\nAnn again,+79000000001\n")
    sluice.command("upload_file", "leads", path)
    sluice.drain()
    assert (bitrix.held("lead", "title"), sluice.packets("lead")) == ([], {"waiting": 1})
    sluice.command("packets", "approve", "leads", "--processor", "lead")
    sluice.drain()
    assert bitrix.held("lead", "title") == ["Ann"]


def test_two_way(sluice, clock, start, connect):
    a, b = (connect(FakeContacts(), "http", name) for name in "ab")
    start("two-way", "there", connection_from="a", connection_to="b")
    start("two-way", "back", connection_from="b", connection_to="a")
    edits = [(a, "ann", "Ann"), (a, "ann", "Anna"), (b, "bob", "Bob"), None, (b, "ann", "Ann"), None, None]
    for edit in edits:
        if edit:
            crm, who, name = edit
            crm.edit(f"{who}@example.com", name=name)
        clock.advance(minutes=5)
        sluice.drain()
    assert (
        a.held("email", "name") == b.held("email", "name") == [("ann@example.com", "Ann"), ("bob@example.com", "Bob")]
    )
    assert [sluice.balance(slug=slug)["delivered"] for slug in ("there", "back")] == [2, 2]
    assert (len(a.writes), len(b.writes)) == (2, 2)


def test_follow_up(sluice, clock, start, connect, mailbox):
    def shop(call):
        if call.path == "/orders":
            return Answer(200, {"orders": [{"id": n, "email": f"c{n}@example.com"} for n in (1, 2, 3)]})
        return Answer(200, {"status": "paid" if call.path == "/orders/2" else "new"})

    connect(FakeServer(shop), "http")
    start("follow-up")
    sent = []
    for time in ("03 12:00", "06 12:00", "08 09:59", "08 10:00", "08 10:01", "08 10:02", "08 10:10"):
        at(sluice, clock, f"2027-03-{time}")
        sent.append(len(to_others(mailbox)))
    assert sent == [0, 0, 0, 1, 1, 2, 2]


def hook(name):
    return Processor.objects.get(name=name).secrets["token"]


def test_order_lines(sluice, start, connect):
    api = connect(FakeServer(lambda call: Answer(200, {"price": {"a": 5, "b": 7}.get(call.path[-1])})), "http")
    start("order-lines")
    sluice.post({"id": 1, "items": [{"sku": "b", "quantity": 2}, {"sku": "a", "quantity": 1}]}, hook("order"))
    sluice.drain()
    positions = [{"sku": "b", "quantity": 2, "price": 7}, {"sku": "a", "quantity": 1, "price": 5}]
    assert [call.json for call in api.calls if call.method == "POST"] == [{"order": 1, "positions": positions}]


def test_daily_digest(sluice, clock, start, mailbox):
    start("daily-digest")
    deals = [("Ann", 100), ("Bo", 20), ("Ann", 3)]
    sluice.post([{"id": n, "manager": who, "amount": amount} for n, (who, amount) in enumerate(deals)], hook("deal"))
    for time in ("09:00", "17:59", "18:00", "18:01"):
        at(sluice, clock, f"2027-03-01 {time}")
    assert [text_of(mail).splitlines()[:3] for mail in to_others(mailbox)] == [["Ann: 2, 103", "Bo: 1, 20", "= 123"]]
    assert sluice.balance() == {"received": 3, "delivered": 3}


def test_await_payment(sluice, clock, start, connect, mailbox):
    api = connect(FakeServer(lambda call: Answer(200, {})), "http")
    start("await-payment")
    sluice.post({"id": 1, "order_id": 2}, hook("payments"))
    sluice.post([{"id": n, "email": f"c{n}@example.com"} for n in (1, 2)], hook("orders"))
    for day in ("01", "04"):
        at(sluice, clock, f"2027-03-{day} 09:00")
    sluice.post([{"id": n, "email": f"c{n}@example.com", "note": "revised"} for n in (1, 2)], hook("orders"))
    for day in ("05", "09"):
        at(sluice, clock, f"2027-03-{day} 09:00")
    assert [call.json for call in api.calls] == [{"order": 2, "payment": 1}]
    assert [mail["To"] for mail in to_others(mailbox)] == ["c1@example.com"]


TEAMS = f"/invoke?api-version=1&sp=%2Ftriggers%2Fmanual%2Frun&sig={commerce.SECRET}"
WITH_WEBHOOKS = [
    name for name in examples.TITLES if "kind: webhook" in (Path(examples.__file__).parent / f"{name}.yaml").read_text()
]


def moysklad():
    store = commerce.FakeMoySklad()
    store.add("organization", name="ООО Акме")
    store.add("counterparty", name="Розничный покупатель")
    store.add("product", code="Test")
    return store


@pytest.mark.parametrize("name", WITH_WEBHOOKS)
def test_an_example_passes_its_own_test_record(sluice, clock, start, connect, client, request, name):
    wanted = examples.document(name).get("connections", {})
    login = {"auth": "basic", "username": "Обмен", "password": commerce.SECRET}
    services = {
        "bitrix24": lambda: request.getfixturevalue("bitrix"),
        "telegram": lambda: request.getfixturevalue("bot"),
        "api": lambda: connect(FakeServer(lambda call: Answer(200, {"price": 5})), "http"),
        "moysklad": lambda: connect(moysklad(), "http", token=commerce.SECRET),
        "1c": lambda: connect(commerce.Fake1C(), "http", path="/base/odata/standard.odata", **login),
        "teams": lambda: connect(commerce.FakeTeams(), "http", path=TEAMS),
    }
    for connection in wanted:
        services[connection]()
    hooks = start(name, signing_secret="whsec_test").processors.taking_posts()
    for source in hooks:
        page = f"{reverse('admin:funnels_funnel_test_record', args=[source.funnel_id])}?processor={source.pk}"
        offered = client.get(page).context["sections"][0].form["record"]
        rows = offered.field.widget.to_rows(offered.value())
        form = {f"record-{column}": [row[column] for row in rows] for column in ("name", "value")}
        assert client.post(page, form).status_code == 302
    for time in ("08:30", "18:00", "18:01"):
        at(sluice, clock, f"2027-03-01 {time}")
    assert sluice.queue() == []
    assert sluice.balance() == {"received": len(hooks), "delivered": len(hooks)}
