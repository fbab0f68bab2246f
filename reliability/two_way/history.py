"""The writes to the rows of one page, by one upsert of the opposite funnel."""

from collections.abc import Collection, Mapping

from funnels.models import Packet, Processor
from processors.paths import Data
from processors.two_way import SyncUpsert
from reliability.models import IdempotencyKey, WrittenRow
from reliability.queries import lines_of_step
from reliability.two_way import fingerprints, memory, pairs, queries
from reliability.two_way.memory import OwnWrite
from storage import bulk
from storage.text import digest, storable


class Writer:
    """Hold its receiver's lock from making this until `save`. Rows go by their index in the page."""

    def __init__(self, step: Processor, rows: Mapping[int, Data], new: Collection[int]) -> None:
        """`new`: the rows that the source has never seen."""
        kind, config = step.traits, pairs.settings_of(step)
        assert issubclass(kind, SyncUpsert)
        named = {index: kind.key_and_id(config, row) for index, row in rows.items()}
        self.step, self.key_field = step, kind.key_field(config)
        self.digests = {index: digest(storable(key)) if key else "" for index, (key, _id) in named.items()}
        self.rows = queries.written_rows(step.pk, set(self.digests.values()))
        self._find_by_id(
            {index: digest(storable(remote_id)) for index, (_key, remote_id) in named.items() if remote_id}
        )
        self.changed = self._from_ledger({self.digests[index] for index in new} - {"", *self.rows})
        self.rows |= self.changed
        self.overruled: set[str] = set()

    def _find_by_id(self, remote_digests: Mapping[int, str]) -> None:
        """The list may leave the key out, or spell it in its own way."""
        wanted = {index: each for index, each in remote_digests.items() if self.digests[index] not in self.rows}
        if not wanted:
            return
        found = WrittenRow.objects.filter(step=self.step, remote_digest__in=bulk.among(set(wanted.values())))
        latest = {row.remote_digest: row for row in found.order_by("last_begun_at", "id")}
        for index, remote_digest in wanted.items():
            if row := latest.get(remote_digest):
                self.digests[index] = row.digest
                self.rows.setdefault(row.digest, row)

    def _from_ledger(self, digests: Collection[str]) -> dict[str, WrittenRow]:
        """What the step wrote while there was no way back yet, as in a first copy."""
        lines = lines_of_step(self.step.pk, digests) if digests else []
        done = {line.record_id: line for line in lines if line.state == IdempotencyKey.State.DONE and line.sent}
        if not done:
            return {}
        first_packets = Packet.objects.filter(
            record_id__in=bulk.among([pk or 0 for pk in done]), processor__parent_links=None
        )
        rows = {}
        for record_id, source_id in first_packets.values_list("record_id", "processor_id"):
            line = done[record_id]
            row = rows[line.digest] = WrittenRow(step=self.step, digest=line.digest, last_number=1)
            row.remote_digest = digest(line.remote_id) if line.remote_id else ""
            memory.set_writes(row, [OwnWrite(1, record_id, source_id, fingerprints.of(line.sent), line.state)])
        return rows

    def place(self, index: int) -> tuple[str, int]:
        row = self.rows.get(self.digests[index])
        return self.digests[index], row.last_number if row else 0

    def writes(self, index: int) -> list[OwnWrite]:
        row = self.rows.get(self.digests[index])
        return memory.writes_of(row) if row else []

    def confirm(self, index: int, number: int) -> None:
        writes = self.writes(index)
        for write in writes:
            # Only a write that is in doubt has any use for it.
            if write.number == number and not write.is_done:
                write.confirmed = True
                self._set(index, writes)

    def overrule(self, index: int) -> None:
        """The row no longer holds what was sent, so the ledger must not take the same values for a repeat."""
        self.overruled.add(self.digests[index])
        writes = self.writes(index)
        if writes and not writes[-1].is_done:
            writes[-1].overruled = True
            self._set(index, writes)

    def _set(self, index: int, writes: list[OwnWrite]) -> None:
        row = self.rows[self.digests[index]]
        memory.set_writes(row, writes)
        self.changed[row.digest] = row

    def save(self) -> None:
        queries.save(self.changed.values())
        if self.overruled:
            self.step.keys.filter(digest__in=bulk.among(self.overruled)).update(sent=None, read_back_at=None)
