"""A database that a release stored, opened by today's code, and what its receiver gets from then on."""

from contextlib import nullcontext
from unittest import mock

from tests.compatibility import in_flight
from tests.compatibility.comparing import read


class Upgraded:
    def __init__(self, sluice, clock, crm, release, story):
        self.sluice, self.clock, self.crm = sluice, clock, crm
        self.backup, self.stored = release / f"{story}.zip", read(release / f"{story}.json")
        self._seen = len(crm.events)

    def open(self, *, in_place):
        """`restore` builds the release's tables, fills them, and then migrates.

        It also pauses every funnel and ends its runs, which an upgrade in place does not.
        """
        with mock.patch("config.backup.restoring._halt") if in_place else nullcontext():
            self.sluice.command("restore", self.backup, "--force")

    def post(self, slug, body):
        return self.sluice.post(body, in_flight.token(slug)).json()

    def sent_by(self, *times):
        """The blind sends that arrive when the workers look at each of these times."""
        for time in times:
            self.clock.set(time if " " in time else f"2027-03-01 {time}")
            self.sluice.drain()
        new, self._seen = self.crm.events[self._seen :], len(self.crm.events)
        return sorted(event["what"] for event in new)
