"""Two CRMs that two funnels keep in step while people edit them; and what both should hold."""

from itertools import count

from tests.driver import step
from tests.reliability.two_way.pair import CHANGES, COPY, carrying


class Sync:
    """People edit each contact on one side only. No edits cross, so any write to that side is an echo."""

    def __init__(self, sides):
        """`sides` has two CRMs, each with a `url`, by the slug of the funnel that reads it."""
        self.sides, self.names, self._numbers = sides, {}, count(1)

    def funnels(self):
        """Each one's slug, steps and connections."""
        connections = {slug: {"kind": "http", "url": crm.url} for slug, crm in self.sides.items()}
        for slug, other in zip(self.sides, reversed(self.sides), strict=True):
            copy = step(COPY, {"connection": other, **carrying("name")}, mode="auto")
            yield slug, [step(CHANGES, {"connection": slug}), copy], connections

    def edit(self, slug, contact):
        email = f"{contact}@{slug}.example.com"
        self.names[email] = f"name {next(self._numbers)}"
        self.sides[slug].edit(email, name=self.names[email])

    @property
    def write_count(self):
        return sum(len(crm.writes) for crm in self.sides.values())

    def echoes(self):
        return [
            ("an echo written back", email, slug)
            for slug, crm in self.sides.items()
            for email in crm.written_contacts
            if email.endswith(f"@{slug}.example.com")
        ]

    def wrong_contacts(self):
        due = sorted(self.names.items())
        return self.echoes() + [
            ("a side without the last edits", slug, sorted({*due} ^ {*crm.held("email", "name")})[:10])
            for slug, crm in self.sides.items()
            if crm.held("email", "name") != due
        ]
