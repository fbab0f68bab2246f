"""The workload: 300-byte leads, a tenth of which have no amount."""

import csv
import uuid


def lead(number):
    return {
        "id": number,
        "name": f"Lead {number}",
        "email": f" Lead{number}@Example.com",
        "phone": f"+7900{number:07}",
        "amount": number % 10 * 100,
        "note": "Please call back about the offer. " * 5,
    }


def lead_with_uuid(number):
    """Such keys are scattered over an index, where numbers sit together."""
    return {**lead(number), "id": str(uuid.uuid5(uuid.NAMESPACE_OID, str(number)))}


def kept(count):
    return sum(1 for number in range(count) if number % 10)


def write_csv(path, numbers, make=lead):
    with path.open("w", newline="") as stream:
        writer = csv.DictWriter(stream, list(lead(0)))
        writer.writeheader()
        writer.writerows(map(make, numbers))


def steps(table):
    return [
        {"name": "lower", "kind": "set", "config": {"fields": {"email": "{{ email | strip | downcase }}"}}},
        {"name": "paid", "kind": "decision", "config": {"conditions": [{"field": "amount", "op": "gt", "value": 0}]}},
        {"name": "store", "kind": "table", "after": ["paid.yes"], "config": {"table": table}},
    ]
