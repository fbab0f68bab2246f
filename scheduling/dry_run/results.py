"""What a dry run found, and how it is put into words."""

from dataclasses import dataclass, field
from typing import Any

from django.utils.translation import gettext as _

from funnels.models import Branch, Processor
from funnels.parcels import Gathered
from processors.contract import Item, Outcome
from processors.failures import Failure
from processors.paths import Data

# Of a list that a step splits, only this many parts are followed.
MOST_PARTS = 3
# Or this many if a join needs them.
MOST_JOINED_PARTS = 100


@dataclass
class Visit:
    """One record at one step."""

    processor: Processor
    data: Data
    outcome: Outcome | None = None
    failure: Failure | None = None
    # Why it would stay at the step, neither passed on nor queued.
    stuck: str = ""
    # It needs the reply to a send, so the try cannot tell what would happen.
    lacks_reply: bool = False
    # What would be sent or written.
    sends: Any = None
    # Why it would not be sent, if its key is used up.
    repeat: str = ""
    # Its record has arrived before, so a real run would not come this far.
    duplicate: bool = False
    # No step is on the branch that it takes.
    dead_end: bool = False
    notes: list[str] = field(default_factory=list)
    # What it would cost, and what this try did.
    tokens: int = 0
    spent: int = 0
    parts_followed: int = MOST_PARTS
    # The group that goes on in its place.
    whole: Item | None = None

    @property
    def output(self) -> Data:
        return self.data if self.outcome is None or self.outcome.data is None else self.outcome.data

    @property
    def is_filtered(self) -> bool:
        return self.dead_end or bool(self.outcome and self.outcome.filtered)

    @property
    def is_sent(self) -> bool:
        return self.sends is not None and self.outcome is not None and not (self.repeat or self.duplicate)

    @property
    def summary(self) -> str:
        return " ".join(filter(None, [*self.notes, self._verdict, str(self.outcome.note) if self.outcome else ""]))

    @property
    def is_duplicate_arrival(self) -> bool:
        return self.duplicate and self.processor.is_source

    @property
    def _verdict(self) -> str:
        if self.stuck:
            return self.stuck
        if self.outcome is None:
            return _("Would fail: %(error)s") % {"error": self.failure.message if self.failure else ""}
        if self.is_duplicate_arrival:
            return _("A real run would stop it here, as a duplicate. This try goes on as if it were new.")
        if self.outcome.filtered:
            return _("Would be filtered out.")
        if self.outcome.branch != Branch.NEXT:
            said = _("Goes to %(branch)s, and ends there.") if self.dead_end else _("Goes to %(branch)s.")
            return said % {"branch": Branch(self.outcome.branch).label}
        if (count := len(self.outcome.parts or [])) > self.parts_followed:
            said = _("Parts: %(count)d. This try follows the first %(most)d.")
            return said % {"count": count, "most": self.parts_followed}
        if isinstance(self.outcome, Gathered):
            return ""
        if self.sends is None:
            return _("Passes on.")
        if self.repeat:
            return self.repeat
        return _("Would be sent, if it were new.") if self.duplicate else _("Would be sent.")


@dataclass
class Path:
    key: str
    visits: list[Visit] = field(default_factory=list)
    duplicate: bool = False


@dataclass
class DryRun:
    paths: list[Path] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    # Reported by sources while they were read.
    reading_tokens: int = 0

    @property
    def visits(self) -> list[Visit]:
        return [visit for path in self.paths for visit in path.visits]

    @property
    def tokens(self) -> int:
        return self.reading_tokens + sum(visit.tokens for visit in self.visits)
