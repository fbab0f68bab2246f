"""A sheet that 0.1.0 read without its merged cells arrives again. No row is sent twice unless a person says so."""

import pytest

from tests.driver import PING, UPLOAD, step
from tests.processors.files.test_structure import sheet

# Each table, its merged cells, and the CSV that gives the same records as 0.1.0 made of it.
MERGED_DOWN = (
    [["id", "region"], ["a", "North"], ["b", None], ["c", "South"]],
    ["B2:B3"],
    "id,region\na,North\nb,\nc,South\n",
)
TALL_HEADER = (
    [["id", "Contact", None, "Amount"], [None, "Phone", "Email"], ["b", "111", "b@example.com", 10]],
    ["A1:A2", "B1:C1", "D1:D2"],
    "id,Contact,column_3,Amount\nb,111,b@example.com,10\n",
)


def upload(sluice, name, content):
    path = sluice.files.parent / name
    path.write_bytes(content)
    sluice.command("upload_file", "leads", path)
    sluice.drain()


@pytest.mark.parametrize("key", ["{{ id }}", ""])
@pytest.mark.parametrize(("table", "merged", "as_released"), [MERGED_DOWN, TALL_HEADER])
@pytest.mark.parametrize("choice", ["reprocess", "dismiss"])
def test_its_rows_wait_for_a_person_once(sluice, crm, key, table, merged, as_released, choice):
    sluice.load(step(UPLOAD, {"path": "", "key": key}), PING, crm=crm)
    upload(sluice, "old.csv", as_released.encode())
    sent = len(crm.events)
    upload(sluice, "new.xlsx", sheet(table, *merged))
    [entry] = sluice.queue()
    assert (len(crm.events), entry["body"]["id"], "has arrived before" in entry["error"]) == (sent, "b", True)

    sluice.command("queue", choice, "leads", "--id", entry["id"], *(["--reason", "known"] * (choice == "dismiss")))
    upload(sluice, "again.xlsx", sheet([*table, ["new"]], *merged))
    assert sorted(event["id"] for event in crm.events[sent:]) == ["b"] * (choice == "reprocess") + ["new"]
    assert sluice.queue() == []


def test_a_change_to_a_merged_cell_is_a_revision_of_each_of_its_rows(sluice, crm):
    sluice.load(step(UPLOAD, {"path": ""}), PING, crm=crm)
    for region in ("North", "South"):
        upload(sluice, f"{region}.xlsx", sheet([["id", "region"], ["a", region], ["b"]], "B2:B3"))
    assert sorted((event["id"], event["region"]) for event in crm.events) == [
        ("a", "North"),
        ("a", "South"),
        ("b", "North"),
        ("b", "South"),
    ]
