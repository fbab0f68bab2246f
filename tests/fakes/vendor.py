"""What the fakes of named CRMs share."""

import itertools
import threading

from tests.fakes.server import FakeServer

SECRET = "v3nd0rs3cr3t"
# Each fake refuses a record that gives it to this manager.
NO_SUCH_MANAGER = 666


class FakeVendor(FakeServer):
    """`before` and `after` are as in FakeCrm. A subclass gives `act`, `creates`, `seed_contact` and `plain`."""

    def __init__(self):
        super().__init__()
        self.rows = {"lead": {}, "deal": {}, "contact": {}}
        self.secret = SECRET
        self.ids = itertools.count(1)
        self._lock = threading.Lock()
        self.recover()

    def recover(self):
        self.before = self.after = lambda call: None

    def answer(self, call):
        if instead := self.before(call):
            return instead
        with self._lock:
            answer = self.act(call)
        return self.after(call) or answer

    def held(self, entity, name):
        """One field of every row, in words that all vendors share."""
        return [self.plain(row)[name] for row in self.rows[entity].values()]
