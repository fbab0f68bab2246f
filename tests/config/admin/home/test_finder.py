from django.urls import reverse

from config.admin.home import finder
from reliability import queue
from reliability.models import QueueEntry
from scheduling.actions import packets
from tests.driver import FORM, LABEL, SAVE

PEOPLE = [
    {"id": "a", "first_name": "Anna", "last_name": "Petrova", "phone": "+7 (916) 123-45-67"},
    {"id": "b", "first_name": "Anna", "last_name": "O'Neil"},
    {"id": "c", "first_name": "Алёна", "last_name": "Семенова", "firm": 'ООО "Ромашка"'},
    {"id": "d", "first_name": "Андреи\u0306", "last_name": "D\u2019Arc"},
]
SEARCHES = {
    "Petrova Anna": "a",
    "petrova,  ANNA": "a",
    "anna": "ab",
    "Petrova Алёна": "",
    "Anna 8 916 123 45 67": "a",
    "8 916 123 45 67": "a",
    "СЕМЁНОВА алена": "c",
    "«ромашка» ооо": "c",
    "o\u2019neil": "b",
    "d'arc андрей": "d",
    "anna %": "",
    "(.* [": "",
}
NEEDS_MAIL = {"name": "check", "kind": "check", "config": {"conditions": [{"field": "mail", "op": "not_empty"}]}}


def arrive(sluice, client, admin, *steps, people=PEOPLE):
    sluice.load(FORM, *steps)
    for person in people:
        sluice.post(person)
    sluice.drain()
    client.force_login(admin)


def found(client, text, **options):
    return "".join(row[0].key for row in client.get(reverse("admin:find"), {"q": text, **options}).context["rows"])


def test_words_are_found_in_any_order_field_and_spelling(sluice, client, admin):
    arrive(sluice, client, admin, NEEDS_MAIL)
    assert {text: "".join(sorted(found(client, text))) for text in SEARCHES} == SEARCHES
    for text in ("Petrova Anna", "СЕМЁНОВА алена", "o\u2019neil"):
        listed = client.get(reverse("admin:reliability_queueentry_changelist"), {"q": text}).context["cl"].result_list
        assert [entry.key for entry in listed] == [SEARCHES[text]]


def test_a_corrected_value_is_found_at_the_first_try(sluice, client, admin):
    arrive(sluice, client, admin, NEEDS_MAIL, SAVE)
    queue.correct(QueueEntry.objects.get(key="a"), {"mail": "ap@example.com"}, admin)
    assert found(client, "ap@example.com") == "a"
    packets.reprocess(QueueEntry.objects.all(), admin)
    sluice.drain()
    QueueEntry.objects.update(body=None, data=None, corrected=None)
    assert found(client, "Petrova ap@example.com") == "a"


def test_words_may_be_shared_between_the_body_and_what_steps_added(sluice, client, admin):
    arrive(sluice, client, admin, LABEL, SAVE)
    assert [found(client, "lead Petrova"), found(client, "lead Petrova", steps=1)] == ["", "a"]
    assert found(client, "label arc", steps=1) == "d"


def test_common_words_do_not_crowd_out_the_record_that_has_them_as_typed(sluice, client, admin, monkeypatch):
    monkeypatch.setattr(finder, "MOST", 2)
    names = {"a": "Shop 7", "b": "Shop 17", "c": "Shop 27", "d": "Shop 37"}
    arrive(sluice, client, admin, SAVE, people=[{"id": key, "name": name} for key, name in names.items()])
    assert found(client, "shop 7") == "adc"
