"""A CRM that touches `updated_at` on every write, whether or not anything changes."""

import itertools
import threading
from datetime import UTC, datetime, timedelta

from tests.fakes.server import Answer, FakeServer

START = datetime(2027, 3, 1, tzinfo=UTC)


class Contacts:
    """`before` and `after` are as in `Crm`. `normalise` maps a field's name to what the CRM makes of its values."""

    def __init__(self, first_id=1):
        super().__init__()
        self.rows, self.normalise, self.defaults = {}, {}, {}
        # With False, a write is answered with the id alone.
        self.replies_with_row = True
        self.hidden = set()
        self.writes, self.written_contacts = [], set()
        self.before = self.after = lambda call: None
        self._ids, self._seconds, self._lock = itertools.count(first_id), itertools.count(), threading.RLock()

    def edit(self, email, **fields):
        """As a person does. It creates the contact if there is none."""
        with self._lock:
            self._store(self.find(email) or self._new(), {"email": email, **fields})

    def find(self, email):
        return next((row for row in self.rows.values() if row["email"].lower() == email.lower()), None)

    def held(self, *names):
        return sorted(tuple(row.get(name) or "" for name in names) for row in self.rows.values())

    def _new(self):
        number = next(self._ids)
        return self.rows.setdefault(number, {**self.defaults, "id": number})

    def _store(self, row, fields):
        stamp = (START + timedelta(seconds=next(self._seconds))).isoformat()
        stored = {name: self.normalise.get(name, lambda same: same)(value) for name, value in fields.items()}
        row.update(stored, id=row["id"], updated_at=stamp)

    def answer(self, call):
        if instead := self.before(call):
            return instead
        with self._lock:
            answer = self._act(call)
        return self.after(call) or answer

    def _act(self, call):
        match call.method, call.path.strip("/").split("/"):
            case "GET", ["contacts"]:
                rows = [row for row in self.rows.values() if row["updated_at"] >= call.query.get("updated_since", "")]
                if "email" in call.query:
                    rows = [row for row in rows if row is self.find(call.query["email"])]
                if "external_id" in call.query:
                    rows = [row for row in rows if row.get("external_id") == call.query["external_id"]]
                return Answer(200, {"items": [self._shown(row) for row in rows]})
            case "GET", ["contacts", number] if int(number) in self.rows:
                return Answer(200, self._shown(self.rows[int(number)]))
            case "POST", ["contacts"]:
                return self._write(self._new(), call)
            case "PATCH", ["contacts", number] if int(number) in self.rows:
                return self._write(self.rows[int(number)], call)
        return Answer(404, {"error": "not found"})

    def _shown(self, row):
        return {name: value for name, value in row.items() if name not in self.hidden}

    def _write(self, row, call):
        self._store(row, call.json)
        self.writes.append(call.json)
        self.written_contacts.add(row.get("email"))
        return Answer(200, self._shown(row) if self.replies_with_row else {"id": row["id"]})


class FakeContacts(Contacts, FakeServer):
    """The CRM on loopback."""
