"""A CRM that answers at once. It has a process of its own, so that it shares no interpreter with a caller."""

import sys
from collections import Counter, defaultdict

from tests.chaos.lean_server import LeanServer
from tests.fakes.crm import Crm
from tests.fakes.server import Answer


class IndexedCrm(Crm):
    def __init__(self):
        super().__init__()
        self.by_key, self.calls = defaultdict(list), Counter()

    def _act(self, call):
        if call.path == "/report":
            return Answer(200, {"keys": self.keys, "calls": self.calls})
        self.calls[call.method] += 1
        if (call.method, call.path) == ("GET", "/deals"):
            return Answer(200, {"items": self.by_key[call.query["external_id"]]})
        answer = super()._act(call)
        if answer.status == 201:
            self.by_key[answer.body["external_id"]].append(answer.body)
        return answer


if __name__ == "__main__":
    with LeanServer("127.0.0.1", IndexedCrm().answer) as server:
        print(server.url, flush=True)
        # Until the benchmark closes the pipe, or dies.
        sys.stdin.read()
