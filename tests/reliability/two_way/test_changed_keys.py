import pytest

from tests.reliability.two_way.pair import ANN, carrying

NEW = "ann.new@example.com"


def change_address(crm):
    crm.find(ANN)["email"] = NEW
    crm.edit(NEW)


@pytest.mark.parametrize("echo_was_read", [True, False])
def test_a_row_whose_key_a_person_has_changed_is_no_echo(pair, echo_was_read):
    pair.load_both()
    pair.a.edit(ANN, name="Ann")
    pair.run("a")
    if echo_was_read:
        pair.run("b")
    change_address(pair.b)
    pair.settle()
    assert (pair.a.held("email"), pair.b.held("email")) == ([(NEW,), (ANN,)], [(NEW,)])


@pytest.mark.parametrize("side", "ab")
def test_with_an_id_as_the_key_a_new_address_reaches_the_same_contact(pair, side):
    fields = {**carrying("email", "name"), "key_field": "external_id"}
    pair.load("a", {"key": "{{ id }}"}, {**fields, "find_path": "/contacts?external_id={{ meta.key }}"})
    pair.load("b", {"key": "{{ external_id }}"}, {**fields, "find_path": "/contacts/{{ meta.key }}", "found_id": "id"})
    pair.a.edit(ANN, name="Ann")
    pair.settle()
    change_address(pair.sides[side])
    assert pair.both_hold("email") == [(NEW,)]
