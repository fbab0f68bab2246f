from tests.driver import FORM, SAVE, step


def decision(*conditions, match="all"):
    rows = [dict(zip(("field", "op", "value"), each, strict=False)) for each in conditions]
    return {"name": "large", "kind": "decision", "config": {"match": match, "conditions": rows}}


def decide(sluice, made, **body):
    sluice.load(FORM, made, step(SAVE, after=f"{made['name']}.yes"))
    sluice.post({"id": 1, **body})
    sluice.drain()


def test_a_decision_shows_the_condition_that_it_had_then(sluice, steps):
    decide(sluice, decision(("amount", "gt", 1000)), amount=1500)
    decide(sluice, decision(("amount", "gt", 2000)), id=2, amount=1500)
    assert [steps(key)["large"]["decision"]["conditions"] for key in "12"] == [
        [{"condition": "amount is greater than 1000", "values": {"amount": 1500}, "holds": True}],
        [{"condition": "amount is greater than 2000", "values": {"amount": 1500}, "holds": False}],
    ]
    assert "amount is greater than 1000: Holds (amount = 1500)" in sluice.command("trace", "leads", 1)


def test_each_condition_has_its_values_and_its_verdict(sluice, steps):
    made = decision(("phone", "not_empty"), ("paid.sum", "gte", "{{ price }}"), match="any")
    decide(sluice, made, paid={"sum": 7}, price=5)
    assert [(each["values"], each["holds"]) for each in steps()["large"]["decision"]["conditions"]] == [
        ({"phone": None}, False),
        ({"paid.sum": 7, "{{ price }}": 5}, True),
    ]


def test_an_installations_value_is_shown_as_it_was(sluice, steps):
    sluice.command("vars", "set", "least", "1000")
    decide(sluice, decision(("amount", "gt", "{{ meta.vars.least }}")), amount=1500)
    for later in ("2000", "3000"):
        sluice.command("vars", "set", "least", later)
    [tested] = steps()["large"]["decision"]["conditions"]
    assert (tested["values"], tested["holds"]) == ({"amount": 1500, "meta.vars.least": "1000"}, True)


def test_a_look_up_that_decides_shows_what_it_looked_for(sluice, steps):
    sluice.load(FORM, SAVE)
    config = {"table": "leads", "value": "{{ region }}", "if_missing": "no"}
    decide(sluice, {"name": "known", "kind": "lookup", "config": config}, region="Tver")
    [tested] = steps()["known"]["decision"]["conditions"]
    assert (tested["values"], tested["holds"]) == ({"{{ region }}": "Tver"}, False)
