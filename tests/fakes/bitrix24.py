"""Bitrix24: it keeps nothing unique, drops unknown fields, and adds a phone again if it is sent again."""

import re
from urllib.parse import parse_qsl

from tests.fakes.server import Answer
from tests.fakes.vendor import NO_SUCH_MANAGER, SECRET, FakeVendor

TYPES = {"1": "lead", "2": "deal", "3": "contact"}
KNOWN = ["title", "name", "opportunity", "assignedById", "originatorId", "originId", "contactIds", "UF_CRM_1"]


class Refused(Exception):
    pass


def nested(query):
    root = {}
    for name, value in parse_qsl(query):
        *path, last = re.findall(r"[^\[\]]+", name)
        holder = root
        for part in path:
            holder = holder.setdefault(part, {})
        holder[last] = value
    return root


def listed(values):
    return list(values.values() if isinstance(values, dict) else values)


class FakeBitrix24(FakeVendor):
    kind = "bitrix24"
    settings = {}
    limited = Answer(503, {"error": "QUERY_LIMIT_EXCEEDED", "error_description": "Too many requests"})

    @property
    def connection(self):
        return {"kind": self.kind, "url": f"{self.url}/rest/1/{SECRET}/profile.json"}

    def creates(self, call):
        return b"crm.item.add" in call.body

    def seed_contact(self, name, phone, email):
        fm = [{"typeId": "PHONE", "value": phone}, {"typeId": "EMAIL", "value": email}]
        return self._run("crm.item.add", {"entityTypeId": 3, "fields": {"name": name, "fm": fm}})["item"]["id"]

    def retitle(self, number, title):
        self.rows["deal"][number]["title"] = title

    def plain(self, row):
        return {
            "title": row.get("title"),
            "first_name": row.get("name"),
            "amount": float(row.get("opportunity", 0)),
            "responsible": int(row.get("assignedById", 0)),
            "phones": [entry["value"] for entry in row["fm"] if entry["typeId"] == "PHONE"],
            "contacts": row.get("contactIds", []),
        }

    def act(self, call):
        *_rest, secret, method = call.path.removesuffix(".json").split("/")
        if secret != self.secret:
            return Answer(401, {"error": "INVALID_CREDENTIALS", "error_description": "Invalid request credentials"})
        try:
            result = self._batch(call.json["cmd"]) if method == "batch" else self._run(method, call.json)
        except Refused as refusal:
            return Answer(400, {"error": str(refusal), "error_description": "Refused"})
        return Answer(200, {"result": result, "time": {}})

    def _batch(self, commands):
        if len(commands) > 50:
            raise Refused("ERROR_BATCH_LENGTH_EXCEEDED")
        results, errors = {}, {}
        for name, line in commands.items():
            method, _mark, query = line.partition("?")
            try:
                results[name] = self._run(method, nested(re.sub(r"%24result[^&]*", "substituted", query)))
            except Refused as refusal:
                errors[name] = {"error": str(refusal), "error_description": "Refused"}
        return {"result": results or [], "result_error": errors or [], "result_total": [], "result_next": []}

    def _run(self, method, values):
        if method == "crm.duplicate.findbycomm":
            wanted = {re.sub(r"[-+() ]", "", value).lower() for value in listed(values["values"])}
            found = [
                row["id"]
                for row in self.rows["contact"].values()
                if wanted & {re.sub(r"[-+() ]", "", entry["value"]).lower() for entry in row["fm"]}
            ]
            return {"CONTACT": found} if found else []
        rows = self.rows[TYPES[str(values["entityTypeId"])]]
        if method == "crm.item.list":
            return {"items": self._list(rows, values.get("filter", {}), listed(values["select"]))}
        if method != "crm.item.add" and int(values["id"]) not in rows:
            raise Refused("NOT_FOUND")
        fields = values.get("fields", {})
        if str(fields.get("assignedById")) == str(NO_SUCH_MANAGER):
            raise Refused("CRM_FIELD_ERROR_VALUE_NOT_VALID")
        number = int(values.get("id") or next(self.ids))
        row = rows.setdefault(number, {"id": number, "fm": []})
        row.update({name: fields[name] for name in KNOWN if name in fields})
        row["contactIds"] = [int(contact) for contact in listed(row.get("contactIds", []))]
        row["fm"] += listed(fields.get("fm", []))
        return {"item": row}

    def _list(self, rows, wanted, select):
        equal = {name[1:]: value.lower() for name, value in wanted.items() if name.startswith("=")}
        found = [
            row if select == ["*"] else {name: row.get(name) for name in select}
            for row in rows.values()
            if row["id"] > int(wanted.get(">id", 0)) and all(row.get(name, "").lower() == equal[name] for name in equal)
        ]
        return found[:50]
