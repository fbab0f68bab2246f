"""Admission's view of a two-way sync: which rows are echoes, and what the others have to say."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from funnels.admission import Sighting
from funnels.models import Processor
from processors.paths import Data
from processors.two_way import SyncSource
from reliability.models import IdempotencyKey, SeenRow
from reliability.two_way import memory, pairs
from reliability.two_way.echoes import Row
from reliability.two_way.fingerprints import Fingerprint
from reliability.two_way.history import Writer
from reliability.two_way.memory import Account, News, OwnWrite, Places, Standing
from reliability.two_way.pairs import Sync, WayBack
from storage import bulk
from storage.locks import Lock, locked


def watcher_of(source: Processor) -> "EchoWatcher | None":
    return EchoWatcher(sync) if (sync := pairs.sync_of(source)) else None


def forget(source: Processor) -> None:
    """For a source that is read outside a sync. What it saw in one would be out of date in the next."""
    rows = SeenRow.objects.filter(source=source)
    if source.is_a(SyncSource) and rows.exists():
        with locked(Lock.FUNNEL, source.funnel_id):
            rows.delete()


def _last_fingerprint(sighting: Sighting, seen: SeenRow | None) -> Fingerprint | None:
    """Empty for a new row, and None if it is not known."""
    if seen:
        return seen.fingerprint
    return {} if sighting.is_new else None


@dataclass
class _Verdict:
    way: WayBack
    news: News
    # As it stood, without what has been written back since.
    account: Account
    # The writes that the row had not shown yet, and how many of them it shows.
    unread: list[tuple[Writer, OwnWrite]]
    shown: int


class EchoWatcher:
    """Implements `funnels.admission.Watcher`."""

    def __init__(self, sync: Sync) -> None:
        kind, config = sync.source.traits, pairs.settings_of(sync.source)
        assert issubclass(kind, SyncSource)
        self.sync, self.source = sync, sync.source
        self.stamp_field, self.admits_once = kind.stamp_field(config), config["repeats"] == "never"

    @contextmanager
    def watching(self, sightings: Mapping[int, Sighting]) -> Iterator[None]:
        hashes = {each.key_hash for each in sightings.values()}
        stored = SeenRow.objects.filter(source=self.source, key_hash__in=bulk.among(hashes or [""]))
        self.sightings, self.seen = sightings, {row.key_hash: row for row in stored}
        self.changed: dict[str, SeenRow] = {}
        self.verdicts: dict[int, tuple[Row, list[_Verdict]]] = {}
        unseen = {each.key_hash for each in sightings.values() if not self._is_as_last_seen(each)}
        if not unseen:
            yield
            return
        rows = {index: each.data for index, each in sightings.items() if each.key_hash in unseen}
        new = [index for index in rows if sightings[index].is_new and sightings[index].key_hash not in self.seen]
        with locked(Lock.RECEIVER, self.source.connection_id or 0):
            steps = {step for way in self.sync.ways for step in way.writers}
            self.writers = {step: Writer(step, rows, new) for step in steps}
            self.written_back = self._written_back([self.seen[key_hash] for key_hash in unseen & self.seen.keys()])
            yield
            bulk.upsert(list(self.changed.values()), unique=["source_id", "key_hash"])
            for writer in self.writers.values():
                writer.save()

    def is_duplicate(self, index: int, *, repeats_revision: bool) -> bool:
        sighting = self.sightings[index]
        seen = self.seen.get(sighting.key_hash)
        if self._is_as_last_seen(sighting) or (seen and self.admits_once):
            return True
        if seen and repeats_revision and sighting.has_version:
            # Its version shows it to be an old copy. Without one, it may be a change back from an echo.
            return True
        row = Row(sighting.data, _last_fingerprint(sighting, seen), self.stamp_field)
        if repeats_revision and not seen:
            # It was admitted before there was a sync.
            self._remember(index, row, {})
            return True
        verdicts = [self._judge(index, row, way) for way in self.sync.ways]
        if self.sync.feeds_others or any(each.news != News.ECHO for each in verdicts):
            self.verdicts[index] = row, verdicts
            return False
        self._remember(index, row, {each.way.step.pk: self._settle(index, row, each, 0) for each in verdicts})
        return True

    def note_record(self, index: int, record_id: int) -> Data:
        row, verdicts = self.verdicts[index]
        accounts = {each.way.step.pk: self._settle(index, row, each, record_id) for each in verdicts}
        self._remember(index, row, accounts)
        standings = {}
        for verdict in verdicts:
            step_id, connection_id = verdict.way.step.pk, self.source.connection_id or 0
            places, follows_write = accounts[step_id].places, bool(verdict.unread)
            standings[str(step_id)] = vars(Standing(verdict.news, self.source.pk, connection_id, places, follows_write))
        return {memory.MARK: standings}

    def _is_as_last_seen(self, sighting: Sighting) -> bool:
        seen = self.seen.get(sighting.key_hash)
        return seen is not None and seen.content_hash == sighting.content_hash

    def _written_back(self, rows: list[SeenRow]) -> set[tuple[int, int | None]]:
        """Pairs of an upsert's id and a record's."""
        ids = {pk for row in rows for account in row.accounts.values() for pk in Account(**account).record_ids}
        if not ids:
            return set()
        lines = IdempotencyKey.objects.filter(record_id__in=bulk.among(ids), state=IdempotencyKey.State.DONE)
        return set(lines.values_list("processor_id", "record_id"))

    def _account(self, index: int, way: WayBack) -> Account:
        seen = self.seen.get(self.sightings[index].key_hash)
        account = Account(**(seen.accounts.get(str(way.step.pk), {}) if seen else {}))
        if any((way.step.pk, record_id) in self.written_back for record_id in account.record_ids):
            account.owed = []
        return account

    def _judge(self, index: int, row: Row, way: WayBack) -> _Verdict:
        account, unread, may_have_crossed = self._account(index, way), [], False
        for step, source_ids in way.writers.items():
            writer = self.writers[step]
            key_digest, number = account.places.get(str(step.pk), ("", 0))
            writes = [each for each in writer.writes(index) if each.source_id in source_ids]
            if key_digest == writer.digests[index]:
                writes = [each for each in writes if each.number > number]
            elif account.record_ids:
                # The row had another key or none, so nothing kept its last change from crossing these writes.
                may_have_crossed |= any(account.record_ids[0] not in each.follows for each in writes)
            unread += [(writer, write) for write in writes]
        if len(way.writers) > 1:
            unread.sort(key=lambda pair: pair[1].record_id)
        writes = [write for _writer, write in unread]
        # No template need name the key field, so a row with a new key could pass for an echo of its old one.
        is_rekeyed = any(row.was_rekeyed_after(write, writer.key_field) for writer, write in unread[-1:])
        shown = 0 if may_have_crossed or is_rekeyed else row.explained_by(writes, way.fields, account.owed)
        if shown:
            news = News.NONE if row.was_edited_after(writes[shown - 1]) else News.ECHO
        elif unread or not row.before or any(row.matters(path, way.fields) for path in row.changed):
            news = News.CHANGE
        else:
            news = News.NONE if account.is_echo else News.SAME
        return _Verdict(way, news, account, unread, shown)

    def _settle(self, index: int, row: Row, verdict: _Verdict, record_id: int) -> Account:
        """The row's account from now on."""
        account, writers = verdict.account, [self.writers[step] for step in verdict.way.writers]
        places: Places = {str(writer.step.pk): writer.place(index) for writer in writers}
        confirmed = None
        if verdict.unread:
            writer, write = verdict.unread[verdict.shown - 1]
            if row.shows_all_of(write):
                confirmed = writer
                writer.confirm(index, write.number)
        if verdict.news in (News.ECHO, News.NONE):
            for writer, write in reversed(verdict.unread[verdict.shown :]):
                places[str(writer.step.pk)] = writer.digests[index], write.number - 1
            return Account(places, is_echo=True)
        if verdict.news == News.SAME:
            return replace(account, places=places, record_ids=[*account.record_ids[:1], record_id])
        for writer in writers:
            if writer is not confirmed:
                writer.overrule(index)
        return Account(places, owed=sorted({*account.owed, *row.changed}), record_ids=[record_id])

    def _remember(self, index: int, row: Row, accounts: Mapping[int, Account]) -> None:
        sighting = self.sightings[index]
        self.seen[sighting.key_hash] = self.changed[sighting.key_hash] = SeenRow(
            source=self.source,
            key_hash=sighting.key_hash,
            content_hash=sighting.content_hash,
            fingerprint=row.now,
            accounts={str(step_id): vars(account) for step_id, account in accounts.items()},
        )
