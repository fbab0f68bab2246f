"""Whether Sluice's own writes explain all that has changed in a row. It reads and writes nothing.

Where the evidence fits a person's edit too, the answer is no: a needless write is better than a lost edit.
"""

from collections.abc import Collection, Sequence
from functools import cached_property

from processors import paths
from processors.paths import Data
from processors.templates import EVERY_FIELD
from reliability.two_way import fingerprints
from reliability.two_way.fingerprints import BLANK, Fingerprint
from reliability.two_way.memory import OwnWrite


def changes_nothing(write: OwnWrite, row: Fingerprint) -> bool:
    """The row already had the values that the write brought."""
    sent = {path: value for path, value in write.sent.items() if path != "id" and not fingerprints.is_stamp(path)}
    return all(row.get(path, BLANK) in (value, write.held.get(path)) for path, value in sent.items())


def _folded(path: str) -> str:
    return ".".join(map(paths.fold, path.split(".")))


class Row:
    """A row that has just been read."""

    def __init__(self, data: Data, before: Fingerprint | None, stamp_field: str) -> None:
        """`before` is how it was last seen: empty for a new row, and None if that is not known."""
        self.data, self.before, self.now = data, before, fingerprints.of(data)
        self.stamp_field = _folded(stamp_field)
        self.changed = set(self.now) if before is None else fingerprints.changed(before, self.now)

    def matters(self, path: str, used: Collection[str]) -> bool:
        """Whether a field is news to a step that reads the `used` ones."""
        if fingerprints.is_stamp(path):
            return False
        if any(path == name or path.startswith(f"{name}.") for name in used):
            return True
        # Each side keeps its own id and time, even if it is sent the whole record.
        return EVERY_FIELD in used and path not in ("id", self.stamp_field)

    def explained_by(self, writes: Sequence[OwnWrite], used: Collection[str], owed: Collection[str]) -> int:
        """How many of `writes`, from the first on, leave the row as it is. Nothing if they do not."""
        for count in range(len(writes), 0, -1):
            is_candidate = count == len(writes) or self._was_read_after(writes[count - 1], writes[count:])
            if is_candidate and self._follows_from(writes[:count], used, owed):
                return count
        return 0

    def shows_all_of(self, write: OwnWrite) -> bool:
        sent = self._placed(write.sent)
        return all(self._shows(write, path, sent) for path in sent if self.matters(path, [EVERY_FIELD]))

    def was_edited_after(self, write: OwnWrite) -> bool:
        """In any field, by the evidence of the reply."""
        others = (self.changed & write.held.keys()) - self._placed(write.sent).keys()
        return any(
            self.now.get(path, BLANK) != write.held[path] for path in others if self.matters(path, [EVERY_FIELD])
        )

    def was_rekeyed_after(self, write: OwnWrite, key_field: str) -> bool:
        """Only the reply tells a person's new key from the receiver's own spelling of the one that was sent."""
        path = _folded(key_field)
        now, held = self.now.get(path, BLANK), write.held.get(path, BLANK)
        return BLANK not in (now, held) and now not in (held, write.sent.get(path))

    def _follows_from(self, writes: Sequence[OwnWrite], used: Collection[str], owed: Collection[str]) -> bool:
        last_write_of: dict[str, tuple[OwnWrite, Fingerprint]] = {}
        for write in writes:
            sent = self._placed(write.sent)
            last_write_of |= dict.fromkeys(sent, (write, sent))
        for path in {*self.changed, *owed, *last_write_of}:
            is_listed = path in self.now or path in self.changed
            # A field that the list never shows can only be cleared by a step that names it.
            if not self.matters(path, used if is_listed else set(used) - {EVERY_FIELD}):
                continue
            if path not in last_write_of:
                return False
            write, sent = last_write_of[path]
            if not self._shows(write, path, sent):
                return False
        return True

    def _shows(self, write: OwnWrite, path: str, sent: Fingerprint) -> bool:
        value = self.now.get(path, BLANK)
        if value == sent[path]:
            return True
        # A receiver may ignore an empty value, or add to a list. Its reply then shows a person's value, and not ours.
        if sent[path] != BLANK and not fingerprints.is_list(sent[path]) and value == write.held.get(path):
            return True
        return bool(write.sent_loosely) and self._loosely.get(path, BLANK) == self._placed(write.sent_loosely)[path]

    def _was_read_after(self, write: OwnWrite, later: Sequence[OwnWrite]) -> bool:
        """And before the `later` ones landed. Only its time tells that from a person's change back to those values."""
        stamps = [path for path in self.changed if fingerprints.is_change_stamp(path) or path == self.stamp_field]

        def has_times_of(each: OwnWrite) -> bool:
            return all(path in each.held and self.now.get(path) == each.held[path] for path in stamps)

        return bool(stamps) and has_times_of(write) and not any(map(has_times_of, later))

    def _placed(self, sent: Fingerprint) -> Fingerprint:
        """By the row's paths. Some services take {contact: {name}}, and list {name}."""
        heads = {path.partition(".")[0] for path in self.now}
        placed = {}
        for path, value in sent.items():
            head, _dot, inner = path.partition(".")
            placed[inner if head not in heads and inner in self.now and inner not in sent else path] = value
        return placed

    @cached_property
    def _loosely(self) -> Fingerprint:
        return fingerprints.loosely(self.data)
