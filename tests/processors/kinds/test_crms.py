"""What Bitrix24, amoCRM and HubSpot must all do, and then each one's own traps."""

import logging

import pytest

from processors import registry
from processors.failures import CredentialsRefused, RateLimited
from processors.forms import SettingsError
from processors.http import Reply
from processors.models import Connection
from storage.text import dumps
from tests.driver import FORM, SAVE, step
from tests.fakes.amocrm import FakeAmoCrm
from tests.fakes.bitrix24 import FakeBitrix24
from tests.fakes.hubspot import FakeHubSpot
from tests.fakes.server import DROP, Answer
from tests.fakes.vendor import NO_SUCH_MANAGER, SECRET

FAKES = {fake.kind: fake for fake in (FakeBitrix24, FakeAmoCrm, FakeHubSpot)}
ANN = {"name": "Ann", "phone": "+79000000001", "email": "ann@example.com"}


@pytest.fixture(params=FAKES)
def vendor(request, clock):
    with FAKES[request.param]() as fake:
        yield fake


def only(*kinds):
    return pytest.mark.parametrize("vendor", kinds, indirect=True)


def deal(vendor, **config):
    shared = {"entity": "deal", "title": "{{ title | default: 'A deal' }}", "responsible": "{{ boss | default: 5 }}"}
    return {"name": "deal", "kind": vendor.kind, "config": {"connection": "crm", **shared, **vendor.settings, **config}}


def contact(vendor, **config):
    person = {"first_name": "{{ name }}", "phone": "{{ phone }}", "email": "{{ email }}", "save_as": "contact_id"}
    return {
        "name": "who",
        "kind": vendor.kind,
        "config": {"connection": "crm", "entity": "contact", **person, **config},
    }


def load(sluice, vendor, *steps):
    sluice.load(*steps, connections={"crm": vendor.connection})


def send(sluice, *bodies):
    sluice.post(list(bodies))
    sluice.drain()


def wait(sluice, clock, seconds):
    clock.advance(seconds=seconds)
    sluice.drain()


def read_back(sluice, clock):
    wait(sluice, clock, 601)
    return [entry["error"] for entry in sluice.queue()]


def test_records_are_created_once_in_bulk_and_then_updated(sluice, vendor):
    load(sluice, vendor, FORM, deal(vendor, amount="{{ sum }}"))
    send(sluice, *({"id": n, "title": "old", "sum": 1} for n in range(120)))
    assert (
        len([call for call in vendor.calls if vendor.creates(call)])
        <= {"bitrix24": 9, "amocrm": 7, "hubspot": 6}[vendor.kind]
    )
    send(sluice, *({"id": n, "title": f"№{n} & [b]=c", "sum": "1 250,00"} for n in range(120)))
    assert sorted(vendor.held("deal", "title")) == sorted(f"№{n} & [b]=c" for n in range(120))
    assert (set(vendor.held("deal", "amount")), sluice.balance()) == ({1250}, {"received": 240, "delivered": 240})


def test_each_record_gets_its_own_id(sluice, vendor):
    load(sluice, vendor, FORM, deal(vendor, save_as="deal_id"), SAVE)
    send(sluice, *({"id": n, "title": f"t{n}"} for n in range(5)))
    titles = [vendor.plain(vendor.rows["deal"][int(row["deal_id"])])["title"] for row in sluice.table()]
    assert titles == [row["title"] for row in sluice.table()] != []


def test_a_site_form_makes_one_contact_a_phone_and_a_linked_deal_a_record(sluice, clock, vendor):
    who = step(contact(vendor, key="{{ phone }}", **vendor.settings), read_back=True)
    load(sluice, vendor, FORM, who, step(deal(vendor, contact_id="{{ contact_id }}"), read_back=True))
    send(sluice, {"id": 1, **ANN}, {"id": 2, **ANN, "name": "Anna", "phone": "8 (900) 000-00-01", "boss": 9})
    assert (vendor.held("contact", "first_name"), len(vendor.held("contact", "phones")[0])) == (["Anna"], 1)
    assert (vendor.held("deal", "contacts"), vendor.held("deal", "responsible")) == ([[1], [1]], [5, 9])
    assert read_back(sluice, clock) == []


def test_a_later_revision_links_its_new_contact(sluice, vendor):
    load(sluice, vendor, FORM, contact(vendor, key="{{ email }}"), deal(vendor, contact_id="{{ contact_id }}"))
    for number, email in enumerate(["ann@example.com", "bob@example.com", "bob@example.com"]):
        send(sluice, {"id": 1, **ANN, "email": email, "title": number})
    assert vendor.held("deal", "contacts") == [list(vendor.rows["contact"])] == [[1, 3]]


def test_a_contact_that_the_crm_already_has_is_used_and_a_blank_wipes_nothing(sluice, vendor):
    vendor.seed_contact("Joann", "+79000000002", "joann@example.com")
    known = vendor.seed_contact(*ANN.values())
    load(sluice, vendor, FORM, contact(vendor, key="{{ email }}"), SAVE)
    send(sluice, {"id": 1, "name": "", "phone": "", "email": "Ann@Example.com"})
    assert (vendor.held("contact", "first_name"), sluice.table()[0]["contact_id"]) == (["Joann", "Ann"], str(known))


@pytest.mark.parametrize("lost", [DROP, Answer(504), Answer(200, b"<html>")])
def test_a_lost_reply_makes_no_second_copy(sluice, clock, vendor, lost):
    load(sluice, vendor, FORM, deal(vendor))
    vendor.after = lambda call: lost if vendor.creates(call) else None
    send(sluice, {"id": 71}, {"id": 7}, {"id": "a"}, {"id": "A"})
    vendor.recover()
    for _step in range(2):
        wait(sluice, clock, 30)
    assert (len(vendor.rows["deal"]), sluice.balance()) == (4, {"received": 4, "delivered": 4})


def test_a_key_is_not_taken_for_one_like_it(sluice, clock, vendor):
    load(sluice, vendor, FORM, deal(vendor))
    for key in ("ab1", "ab", "AB"):
        send(sluice, {"id": key, "title": key})
        clock.advance(minutes=1)
    assert vendor.held("deal", "title") == ["ab1", "ab", "AB"]


@pytest.mark.parametrize("multi_status", [True, False])
def test_a_bad_record_fails_only_itself(sluice, vendor, multi_status):
    vendor.multi_status = multi_status
    load(sluice, vendor, FORM, deal(vendor))
    for title, bad in (("created", 3), ("updated", 6)):
        send(sluice, *({"id": n, "title": title, "boss": NO_SUCH_MANAGER if n == bad else 5} for n in range(9)))
        assert vendor.held("deal", "title").count(title) == 8
    assert sorted((entry["key"], entry["failure"]) for entry in sluice.queue()) == [("3", "invalid"), ("6", "invalid")]


def test_a_deleted_deal_is_made_anew(sluice, vendor):
    load(sluice, vendor, FORM, deal(vendor))
    send(sluice, {"id": 1}, {"id": 2})
    del vendor.rows["deal"][1]
    send(sluice, {"id": 1, "title": "one"}, {"id": 2, "title": "two"})
    assert vendor.held("deal", "title") == ["two", "one"]


def test_a_rate_limit_pauses_the_connection_and_loses_nothing(sluice, clock, vendor):
    load(sluice, vendor, FORM, deal(vendor))
    vendor.before = lambda call: vendor.limited
    send(sluice, {"id": 1})
    pause = Connection.objects.get().paused_until - vendor.calls[0].at
    assert pause.total_seconds() == {"bitrix24": 30, "amocrm": 300, "hubspot": 10}[vendor.kind]
    vendor.recover()
    Connection.objects.update(slowed_rate=None)
    wait(sluice, clock, 301)
    assert (len(vendor.rows["deal"]), sluice.balance()) == (1, {"received": 1, "delivered": 1})


def test_refused_credentials_fail_the_run_and_the_connection_test(sluice, vendor):
    load(sluice, vendor, FORM, deal(vendor))
    assert Connection.objects.get().service().test()
    vendor.secret = "another"
    send(sluice, {"id": 1}, {"id": 2})
    assert (sluice.packets("deal"), sluice.queue()) == ({"waiting": 2}, [])
    with pytest.raises(CredentialsRefused):
        Connection.objects.get().service().test()


def test_the_secret_is_in_no_error_log_or_export(sluice, vendor, caplog):
    caplog.set_level(logging.INFO)
    load(sluice, vendor, FORM, deal(vendor))
    vendor.before = lambda call: Answer(400, f"Bad: {call.path} {call.headers['Authorization']}".encode())
    send(sluice, {"id": 1})
    shown = dumps([sluice.queue(), sluice.runs(), sluice.command("export_funnel", "leads"), caplog.text])
    assert ("***" in shown, SECRET in shown, SECRET in dumps(Connection.objects.get().config)) == (True, False, False)


def test_read_back_names_what_differs_and_what_is_gone(sluice, clock, vendor):
    load(sluice, vendor, FORM, step(deal(vendor, amount="12.5"), read_back=True))
    send(sluice, {"id": 1}, {"id": 2}, {"id": 3})
    vendor.retitle(1, "Edited")
    del vendor.rows["deal"][2]
    differs, missing = sorted(read_back(sluice, clock))
    assert ("“Edited” in place of" in differs, ";" in differs, "missing" in missing) == (True, False, True)


@pytest.mark.parametrize("count", [0, 300])
def test_contacts_are_listed_flat_from_every_page(sluice, vendor, count):
    for number in range(count):
        vendor.seed_contact(f"N{number}", f"+7900000{number:04}", f"n{number}@example.com")
    load(sluice, vendor, {"name": "list", "kind": f"{vendor.kind}_contacts", "config": {"connection": "crm"}}, SAVE)
    sluice.run()
    listed = {(row["id"], row["first_name"], row["phone"], row["email"]) for row in sluice.table()} if count else set()
    assert listed == {(str(n + 1), f"N{n}", f"+7900000{n:04}", f"n{n}@example.com") for n in range(count)}
    assert sluice.balance().get("received", 0) == count


@only("bitrix24", "amocrm")
@pytest.mark.parametrize("deleted", [1, 20])
def test_contacts_deleted_between_pages_hide_no_other(sluice, vendor, deleted):
    for number in range(260):
        vendor.seed_contact(f"N{number}", f"+7900000{number:04}", f"n{number}@example.com")
    contacts = vendor.rows["contact"]
    doomed = list(contacts)[:deleted]

    def delete(call):
        while doomed:
            del contacts[doomed.pop()]

    vendor.after = delete
    load(sluice, vendor, {"name": "list", "kind": f"{vendor.kind}_contacts", "config": {"connection": "crm"}}, SAVE)
    sluice.run()
    assert sorted(row["first_name"] for row in sluice.table()) == sorted(f"N{number}" for number in range(260))


@pytest.mark.parametrize(
    ("config", "error"),
    [({"key": "{{ none | default: '' }}"}, "empty"), ({"responsible": "Bob"}, "an id"), ({"amount": "x"}, "number")],
)
def test_a_bad_value_is_named_and_makes_no_call(sluice, vendor, config, error):
    load(sluice, vendor, FORM, deal(vendor, **config))
    send(sluice, {"id": 1})
    assert (error in sluice.queue()[0]["error"], vendor.calls) == (True, [])


def test_settings_that_could_not_work_are_refused(sluice, vendor):
    load(sluice, vendor, FORM)
    form = registry.kind(vendor.kind).form
    for name in ("phone", *vendor.settings):
        with pytest.raises(SettingsError, match=name):
            form.parse(deal(vendor, **{name: "1" if name == "phone" else ""})["config"])


@only("bitrix24", "amocrm")
def test_a_new_phone_is_added_once_beside_the_old(sluice, vendor):
    load(sluice, vendor, FORM, contact(vendor, **vendor.settings))
    for number, phone in enumerate(["+79000000001", "+79000000002", "89000000002"]):
        send(sluice, {"id": 1, **ANN, "phone": phone, "name": f"Ann {number}"})
    assert vendor.held("contact", "phones") == [["+79000000001", "+79000000002"]]


@only("bitrix24", "amocrm")
def test_a_known_contact_is_found_by_phone(sluice, vendor):
    vendor.seed_contact("Old", "+7 (900) 000-00-01", "old@example.com")
    load(sluice, vendor, FORM, contact(vendor, key="{{ phone }}"))
    send(sluice, {"id": 1, **ANN})
    assert vendor.held("contact", "first_name") == ["Ann"]


@only("bitrix24")
def test_text_that_bitrix24_would_take_for_a_reference_stays_text(sluice, vendor):
    load(sluice, vendor, FORM, deal(vendor))
    send(sluice, {"id": 1}, {"id": 2, "title": "$result[c0][item][title]"})
    assert vendor.held("deal", "title") == ["A deal", "$result[c0][item][title]"]


@only("bitrix24")
def test_read_back_shows_a_lead_field_that_bitrix24_dropped(sluice, clock, vendor):
    lead = contact(vendor, entity="lead", fields={"UF_CRM_1": "kept", "coments": "lost"})
    load(sluice, vendor, FORM, step(lead, read_back=True))
    send(sluice, {"id": 1, **ANN})
    [error] = read_back(sluice, clock)
    assert ("coments" in error, ";" in error, vendor.held("lead", "phones")) == (True, False, [[ANN["phone"]]])


@only("amocrm")
def test_an_outage_in_the_middle_of_a_split_keeps_the_ids_already_given(sluice, clock, vendor):
    load(sluice, vendor, FORM, deal(vendor))
    vendor.before = lambda call: Answer(503) if vendor.rows["deal"] else None
    send(sluice, *({"id": n, "boss": NO_SUCH_MANAGER if n == 3 else 5} for n in range(4)))
    vendor.recover()
    wait(sluice, clock, 30)
    assert (len(vendor.rows["deal"]), sluice.balance()) == (3, {"received": 4, "delivered": 3, "queued": 1})


@only("hubspot")
def test_a_link_to_no_contact_fails_only_that_deal(sluice, vendor):
    known = vendor.seed_contact(*ANN.values())
    load(sluice, vendor, FORM, deal(vendor, contact_id="{{ who }}"))
    send(sluice, {"id": 1, "who": 99}, {"id": 2, "who": known})
    assert ("not linked" in sluice.queue()[0]["error"], vendor.held("deal", "contacts")) == (True, [[], [known]])


@pytest.mark.parametrize(
    ("vendor", "status", "body", "expected", "seconds"),
    [
        ("bitrix24", 503, {"error": "OVERLOAD_LIMIT"}, CredentialsRefused, None),
        ("bitrix24", 400, {"error": "ACCESS_DENIED"}, CredentialsRefused, None),
        ("bitrix24", 429, {"error": "OPERATION_TIME_LIMIT"}, RateLimited, 600),
        ("amocrm", 402, {}, CredentialsRefused, None),
        ("amocrm", 429, "not an object", RateLimited, None),
        ("hubspot", 429, {"policyName": "DAILY"}, RateLimited, 3600),
    ],
    indirect=["vendor"],
)
def test_vendors_own_errors_get_their_class(sluice, vendor, status, body, expected, seconds):
    load(sluice, vendor, FORM)
    failure = Connection.objects.get().service().failure(Reply(status, {}, dumps(body).encode()))
    assert (type(failure), failure.retry_after) == (expected, seconds)


def test_half_a_unit_is_kept_or_rounded_up(sluice, vendor):
    load(sluice, vendor, FORM, deal(vendor, amount="1250.50"))
    send(sluice, {"id": 1})
    assert vendor.held("deal", "amount") in ([1250.5], [1251])
