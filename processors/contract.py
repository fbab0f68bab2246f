"""What a kind is. A kind turns data into outcomes, and never touches packets, runs or transactions."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, ClassVar, Generic, Literal, TypeVar

from django.utils import timezone

from processors import summaries
from processors.failures import Failure
from processors.forms import SettingsForm
from processors.paths import Data
from processors.services.base import Service
from processors.templates import Escape, fill, template
from storage.text import digest, storable

Service_co = TypeVar("Service_co", bound=Service | None, covariant=True)


@dataclass(slots=True)
class Item:
    """One record as it reaches a step. Do not change `data`: return new data in the outcome."""

    data: Data
    meta: Data
    # Sorts the revisions of one key, oldest first.
    rank: str = ""
    # What admission noted about its record, for the ledger.
    marks: Data | None = None
    # In a replay, at a `LocalStep` that does not deliver: what the step did with this record before.
    before: Literal["", "passed", "filtered"] = ""

    @property
    def key(self) -> str:
        return str(self.meta["key"])

    def text(self, source: str, escape: Escape | None = None) -> str:
        return template(source).text(self.data, self.meta, escape)

    def key_text(self, source: str, escape: Escape | None = None) -> str:
        """Like `text`, for what is stored as a key: the result never changes from one release to the next."""
        return template(source).for_key.text(self.data, self.meta, escape)

    def fill(self, shape: Any) -> Any:
        return fill(shape, self.data, self.meta)


@dataclass(slots=True)
class Outcome:
    """What a step made of one item. `data` of None passes the item on unchanged."""

    data: Data | None = None
    branch: Literal["next", "yes", "no", "removed"] = "next"
    # The record stops here, on purpose.
    filtered: bool = False
    # Each part goes on as a packet of its own.
    parts: list[Data] | None = None
    # One line for the record's trace.
    note: str = ""
    tokens: int = 0
    # What tells the `parts` apart from one revision to the next. Without them, their places in the list do.
    part_keys: list[str] | None = None


@dataclass(slots=True)
class Receipt:
    """What the receiver said. It is stored with the idempotency key, so keep it small."""

    remote_id: str = ""
    reply: Any = None


@dataclass(slots=True)
class Arrival:
    """One thing read from a source. With a `problem` it is stored, and queued as invalid."""

    data: Data
    # The source's own key for it; a `key` template takes precedence.
    key: str = ""
    meta: Data = field(default_factory=dict)
    problem: str = ""
    # The sender's id for this delivery, which stays the same when it tries again.
    delivery: str = ""
    # What an earlier release, or other settings, made of the same thing. It is a duplicate if one of them is.
    earlier_readings: Sequence[Data] = ()
    # What 0.1.0 made of the same row, where that lacked something. If it has arrived so, it is queued for a person.
    misread_as: Data | None = None


@dataclass(slots=True)
class Page:
    """Arrivals, and the position to go on from. Both are stored in one transaction."""

    arrivals: list[Arrival]
    position: Data
    # Names the larger thing, such as one file, while more of it is to come. Empty on its last page.
    unit: str = ""
    # On a unit's last page, that unit's name. Cancel holds back the rest of the unit that it cut short.
    ends: str = ""
    # Shown in the run log. A `problem` also marks the run, and fails it if nothing else was read.
    warning: str = ""
    problem: str = ""
    tokens: int = 0
    # Called in the transaction that stores the page, with the run's id and the number of duplicates.
    on_stored: Callable[[int, int], None] | None = None
    # The next page is a further slice of the same reply. The run takes it too, or it would have to be fetched again.
    more_in_hand: bool = False


@dataclass
class Context(Generic[Service_co]):
    # The connection's client, or None if the processor has no connection.
    service: Service_co = None  # type: ignore[assignment]
    zone: tzinfo = UTC
    # The slot of a scheduled pass, else now; in local time.
    moment: datetime = field(default_factory=timezone.now)
    scheduled: bool = False
    funnel_id: int = 0
    processor_id: int = 0
    # Whoever started the pass, else the funnel's owner.
    user_id: int = 0
    # Those of the fields that the step computes from which a later step makes a key.
    key_fields: Collection[str] = ()
    # The settings that hold a key in an address or a header, each with `<secret>` in the key's place.
    masked: dict[str, Any] = field(default_factory=dict)


class Kind:
    name: ClassVar[str]
    title: ClassVar[Any]
    help: ClassVar[Any]
    form: ClassVar[type[SettingsForm]] = SettingsForm
    # Has Yes and No branches in place of Next.
    decides = False
    # A record that this kind has finished counts as delivered.
    delivers = False
    # Reports tokens of its own, so the daily budget applies even with no tariff.
    paid = False
    # A person who runs it waits for it, as in a sync funnel.
    inline = False
    # A step that is quick, keeps nothing from one batch to the next, and reaches nothing outside Sluice's database.
    # It may then be given its records in the transaction that settles the step above.
    instant = False
    # Its calls would get in each other's way, so a run makes one at a time.
    calls_in_turn = False
    # Gives parts, and has a Removed branch for those that a later revision no longer has.
    splits = False
    # Its destination holds one copy a key. These settings say which list there it writes to.
    keeps_keys = False
    target_fields: ClassVar[tuple[str, ...]] = ()
    # Posts to /hooks/<token> reach it, where `token` is one of its secret settings.
    takes_posts = False
    # People can upload files to it. It reads them with `processors.files.uploads`.
    takes_uploads = False
    # The settings that it renders with `Item.key_text`.
    key_settings: ClassVar[tuple[str, ...]] = ()
    # It reads no field of a record but those that its settings name.
    reads_named_fields = False
    # The settings that best say what a step of this kind does, for `summary`.
    summary_fields: ClassVar[tuple[str, ...]] = ()
    # A kind with a connection narrows this to its own service class, as in `context: Context[Http]`.
    context: Context[Service | None]

    def __init__(self, config: dict[str, Any], context: Context[Service | None]) -> None:
        self.config = config
        self.context = context

    @classmethod
    def decides_with(cls, config: dict[str, Any]) -> bool:
        """Override this if it is a setting that makes the step decide. `config` lacks the defaults."""
        return cls.decides

    @classmethod
    def numbers_parts(cls, config: dict[str, Any]) -> bool:
        """Whether it splits and gives no `part_keys`. `config` lacks the defaults."""
        return cls.splits

    @classmethod
    def computed_fields(cls, config: dict[str, Any]) -> dict[str, Any]:
        """The fields that it adds to a record, each with its templates. `config` lacks the defaults."""
        return {}

    @classmethod
    def summary(cls, config: dict[str, Any]) -> str:
        """What the step does, in a few words, for its node. `config` has the defaults, and no secrets."""
        fields = cls.form.base_fields
        details = [summaries.setting(fields[name], config.get(name)) for name in cls.summary_fields]
        return summaries.titled(cls.title, *details)

    @classmethod
    def settings_warnings(cls, config: dict[str, Any]) -> list[str]:
        """About settings that are allowed, but are unlikely to do what was meant. `config` lacks the defaults."""
        return []

    @classmethod
    def on_save(cls, config: dict[str, Any]) -> dict[str, Any]:
        """Called in the transaction that saves a step. Returns the settings to store, which it may add to."""
        return config


class Source(Kind):
    """A root of a funnel. Its form extends `processors.sources.SourceForm`."""


class EventSource(Source):
    """Records are brought to it: by a post, or by a `LocalStep` that announces them."""

    @classmethod
    def listens_to(cls, config: dict[str, Any]) -> str:
        """The address whose events it gets, of at most 120 characters."""
        return ""

    @classmethod
    def wants(cls, config: dict[str, Any], event: Arrival) -> bool:
        """Whether it takes an event that a step announced. `config` lacks the defaults."""
        return True


class PollingSource(Source):
    # Its records stand for things to send, so the run log counts a repeat of a delivered one as "already sent".
    repeat_means_sent = False

    def read(self, position: Data, size: int) -> Iterator[Page]:
        """What is new since `position`, which starts empty, in pages of about `size` arrivals at most.

        The engine may stop after any page, and later call again with that page's position.
        """
        raise NotImplementedError

    @classmethod
    def unread_units(cls, processor_id: int) -> list[str]:
        """The units that people have handed to the source, and that it has not read to their end.

        Resume reads them, and Cancel holds back their records.
        """
        return []


class Step(Kind):
    # `handle` waits on the network, so the engine calls it from several threads.
    calls_out = False
    # What it has given for this batch is so large that the rest should wait for the next. Not with `calls_out`.
    batch_is_full = False

    def begin_batch(self, items: Sequence[Item]) -> None:
        """`handle` will be asked about these in order, though perhaps not about all. Not with `calls_out`."""

    def handle(self, item: Item) -> Outcome:
        """Raise a `processors.failures.Failure` for an item that cannot be handled."""
        raise NotImplementedError


class LocalStep(Step):
    """Writes to Sluice's own database. `store` runs in the transaction that settles the batch."""

    # The events that the latest `store` caused. They are admitted in the same transaction.
    announced: Sequence[Arrival] = ()

    @property
    def announces_to(self) -> str:
        """The address at which `announced` is delivered, if it causes events."""
        return ""

    def store(self, items: Sequence[Item], outcomes: Sequence[Outcome]) -> None:
        """Write `items`, for which `handle` gave `outcomes`. The outcomes may still be amended."""
        raise NotImplementedError

    def held(self, keys: Collection[str]) -> Collection[str]:
        """With `keeps_keys`: those of `keys` that its destination holds."""
        return ()

    def copies(self, keys: Collection[str]) -> dict[str, Data]:
        """With `keeps_keys`: what its destination holds under each of `keys`, for a replay's preview."""
        return {}


class Effect(Step):
    """Changes something outside. The engine keeps the idempotency ledger around its calls."""

    calls_out = True
    delivers = True
    # Items in one call. Above one, the engine calls the methods that end in `_many`.
    # An upsert gets fewer while its receiver is slow, or has not been timed yet.
    part_size = 1

    def prepare(self, item: Item) -> Any:
        """What would be sent for `item`, as JSON. It makes no call."""
        raise NotImplementedError

    def after(self, item: Item, receipt: Receipt) -> Outcome:
        return Outcome()

    def begin_try(self) -> None:
        """Before `prepare` in a try, a dry run or a preview. It may read the receiver, and raise what is wrong."""

    @property
    def dry_run_note(self) -> str:
        """What a person who tries the step should know, besides its payload."""
        return ""


class Send(Effect):
    """A blind send: the receiver cannot be asked whether it already has the record.

    A form that extends `processors.sends.SendForm` offers `once_per`, `once_key` and `if_unknown`.
    """

    # Items with the same once key go out together in one call, as the rows of a report do.
    gathers = False
    key_settings = ("once_key",)

    @property
    def key_prefix(self) -> str:
        """Sets the idempotency keys of test sends apart from the real ones."""
        return ""

    def share(self, payload: Any) -> Any:
        """With `gathers`: the part of `payload` that is the record's own, such as its row."""
        return payload

    def recipient(self, item: Item) -> str:
        """The default once key."""
        return item.key

    def pieces(self, payload: Any) -> Sequence[Any]:
        """If `payload` takes several calls: what `send` gets for each. A retry skips those that arrived."""
        return [payload]

    def send(self, payload: Any, key: str) -> Receipt:
        """`key` stays the same when the same thing is sent again."""
        raise NotImplementedError

    def send_many(self, payloads: Sequence[Any], key: str) -> Sequence[Receipt | Failure]:
        return [self.send(payload, key) for payload in payloads]


@dataclass(slots=True)
class Write:
    """One record on its way into a receiver. Without a `remote_id` it is to be created."""

    item: Item
    payload: Data
    remote_id: str = ""


class Upsert(Effect):
    """The receiver can be searched by key, so a lost reply is settled by looking again."""

    context: Context[Service]
    keeps_keys = True
    # The settings that say how a key is looked up in the list that `target_fields` name.
    lookup_fields: ClassVar[tuple[str, ...]] = ()
    # A call takes as long for one record as for a whole part, so smaller parts would only make a slow receiver slower.
    has_fixed_parts = False

    @property
    def target(self) -> str:
        """Stored ids hold only for as long as this stays the same: id 7 elsewhere is someone else's record."""
        service = self.context.service
        address = [service.connection.pk, *(service.config[name] for name in service.address_fields)]
        return digest(self.name, *address, *(self.config[name] for name in self.target_fields))

    def key(self, item: Item) -> str:
        """Items with the same key are one thing at the receiver."""
        return item.key

    def thing(self, item: Item) -> str:
        """The same for all that any step, of any funnel, writes to one record at the receiver. It is stored."""
        lookup = [str(self.config.get(name) or "").replace(" ", "") for name in self.lookup_fields]
        return digest(self.target, *lookup, digest(storable(self.key(item))))

    def doubt(self, writes: int) -> timedelta:
        """How long after a call with no clear answer its `writes` may still land, or stay hidden from a search."""
        # A connection that waits longer has a receiver that takes longer.
        return max(timedelta(minutes=1), timedelta(seconds=2 * self.context.service.route.timeout))

    def find(self, item: Item) -> str:
        """The receiver's id for the item's key, or nothing."""
        raise NotImplementedError

    def create(self, write: Write) -> Receipt:
        raise NotImplementedError

    def update(self, write: Write) -> Receipt:
        """Raise `NotFound` if the receiver no longer has that id."""
        raise NotImplementedError

    def fetch(self, item: Item, remote_id: str) -> Data | None:
        """The receiver's copy in the shape of `prepare`'s payload, or None if it is gone. For read-back."""
        raise NotImplementedError

    # One of these that makes several calls returns what stopped it in place of each answer that is left.
    # To raise it would lose the answers that it already has.

    def find_many(self, items: Sequence[Item]) -> Sequence[str | Exception]:
        return [self.find(item) for item in items]

    def confirm_missing(self, items: Sequence[Item]) -> Sequence[Literal[True] | Exception]:
        """These may have been created before, yet were not found. Fail them if the search may be blind to them."""
        return [True] * len(items)

    def create_many(self, writes: Sequence[Write]) -> Sequence[Receipt | Exception]:
        return [self.create(write) for write in writes]

    def update_many(self, writes: Sequence[Write]) -> Sequence[Receipt | Exception]:
        return [self.update(write) for write in writes]
