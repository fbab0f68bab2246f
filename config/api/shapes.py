"""What the API takes and gives, for its description. `config.answers` makes the answers."""

from typing import Annotated, Any, Generic, TypeVar

from ninja import Schema
from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from config.ids import LARGEST_ID

T = TypeVar("T")
Id = Annotated[int, Field(ge=1, le=LARGEST_ID)]
Reason = Annotated[str, Field(max_length=500)]


class Asked(BaseModel):
    """A misspelt field is refused: left out in silence, `dry_run` or `processor` would do far more than was meant."""

    model_config = ConfigDict(extra="forbid", strict=True)


class RunAsked(Asked):
    processor: str | None = Field(default=None, description="Run just this one. If it is Auto, it cascades.")
    auto_only: bool = Field(default=False, description="As a slot would: stop at Manual steps.")


class CancelAsked(Asked):
    processor: str | None = Field(default=None, description="Only this processor and those below it.")


class PauseAsked(Asked):
    until: str | None = Field(
        default=None, description="Resume by itself then. With no offset, it is in the funnel's zone."
    )


class ReplayAsked(Asked):
    step: str = Field(alias="from")
    since: str = ""
    until: str = ""
    keys: list[str] = Field([], validation_alias=AliasChoices("keys", "key"), max_length=10_000)
    search: str = Field("", max_length=200)
    resend: list[str] = Field([], description="The steps whose blind sends are to be made again.")
    reason: Reason = ""
    dry_run: bool = False


class ApprovalAsked(Asked):
    ids: list[Id] = Field(min_length=1, max_length=10_000)


class RejectionAsked(ApprovalAsked):
    reason: Reason


class CorrectionAsked(Asked):
    changes: dict[str, Any] = Field({}, alias="set", description="New values, by field or dotted path.")


class DismissalAsked(Asked):
    reason: Reason


class Answer(Schema):
    # A later release may add fields.
    model_config = ConfigDict(extra="allow")


class Error(Answer):
    error: str


ERRORS: dict[Any, Any] = {frozenset({400, 401, 403, 404, 409, 413, 503}): Error}


class Page(Answer, Generic[T]):
    items: list[T]
    next: str | None = Field(description="The address of the next page.")


class Count(Answer):
    count: int


class FunnelLine(Answer):
    id: int
    slug: str
    name: str
    owner: str
    paused: bool
    archived: bool


class Warned(Answer):
    warnings: list[str] = Field(description="What the admin would have asked about first.")


class Released(Count, Warned):
    pass


class Imported(Answer):
    slug: str
    created: bool
    warnings: list[str]
    webhooks: dict[str, str]


class Status(Answer):
    paused: bool
    next_slot: str | None
    processors: dict[str, dict[str, int]]


class Run(Answer):
    id: int
    processor: str
    trigger: str
    status: str
    handled: int
    failed: int
    tokens: int
    yes: int
    no: int
    parked: int
    already_sent: int
    duplicates: int
    started_at: str | None
    finished_at: str | None
    error: str
    warning: str
    pass_id: str = Field(alias="pass")


class Entry(Answer):
    id: int
    processor: str
    key: str
    failure: str
    error: str
    body: Any
    data: Any


class Waiting(Answer):
    id: int
    processor: str
    key: str
    why: str
    state: str
    due_at: str | None
    outdated: bool = Field(description="A newer revision of its record has arrived.")


class Balance(Answer):
    date: str
    counts: dict[str, int]
    amounts: dict[str, str]
    destinations: dict[str, dict[str, Any]]
    problems: list[dict[str, str]]


class Trace(Answer):
    key: str
    revisions: list[dict[str, Any]] = Field(
        description="Each has its `steps`, and each of those its `changes`, `acts`, `decision` and `calls`."
    )


class Preview(Answer):
    records: int
    changed: int
    unchanged: int
    sends_skipped: int
    corrections_undone: int
    tokens: int
    left_out: dict[str, int]
    steps: dict[str, dict[str, Any]]
    id: int | None
    warnings: list[str]


class Started(Page[Run], Warned):
    pass


class Resumed(Status, Warned):
    pass
