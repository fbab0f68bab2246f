"""What a preview has found."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import date
from typing import Any, NamedTuple

from funnels.models import Processor
from scheduling.replay.starts import LeftOut


class Example(NamedTuple):
    record_id: int
    key: str
    # Field by field: [at the receiver, after the replay].
    changes: dict[str, list[Any]]
    # People have changed it at the receiver since Sluice wrote it.
    was_edited: bool = False
    part: str = ""


@dataclass
class AtStep:
    """Counted in packets, so each part of a split record counts."""

    step: Processor
    reached: int = 0
    held: int = 0
    failing: int = 0
    first_failure: str = ""
    # At a receiver.
    changed: int = 0
    new: int = 0
    unchanged: int = 0
    skipped: int = 0
    resent: int = 0
    overwriting: int = 0
    # It has them, and the replay would no longer bring them there.
    abandoned: int = 0
    fields: Counter[str] = field(default_factory=Counter)
    examples: list[Example] = field(default_factory=list)
    # At a step that asks a service: its earlier answer stands in, or there is none to go on.
    assumed: int = 0
    unforeseen: int = 0
    tokens: int = 0

    @property
    def is_receiver(self) -> bool:
        return bool(self.changed or self.new or self.unchanged or self.skipped or self.resent or self.abandoned)


@dataclass
class Preview:
    steps: list[AtStep]
    slices: list[list[int]] = field(default_factory=list)
    changed: int = 0
    # Packets that wait, or are in the queue, and that the replay takes the place of.
    replaced: int = 0
    # Records that a person has corrected in the queue, at a step that they would now reach without that correction.
    corrections_undone: int = 0
    # The ids of closed groups that have not gone yet. A replay of their members does not change them.
    unsent_groups: set[int] = field(default_factory=set)
    left_out: Counter[LeftOut] = field(default_factory=Counter)
    # The first and last day of the records whose bodies are gone.
    removed_days: tuple[date, date] | None = None

    @property
    def records(self) -> int:
        return sum(map(len, self.slices))

    @property
    def unchanged(self) -> int:
        return self.records - self.changed

    @property
    def sends_skipped(self) -> int:
        return sum(each.skipped for each in self.steps)

    @property
    def tokens(self) -> int:
        return sum(each.tokens for each in self.steps)
