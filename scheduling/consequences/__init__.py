"""What an edit or an action will do to records, said before it does.

The functions in `scheduling.actions` announce their changes here. Whoever called them listens: the admin asks the
person, and commands and the API report what they heard.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol

from django.utils.translation import gettext as _


@dataclass(frozen=True)
class Consequence:
    # What happens, and to which thing. Together they say that two sentences are about the same.
    name: str
    subject: int
    text: str
    # The records that a person would release by agreeing. If there are more by then, the person is asked again.
    releases: int = 0
    # If set, these records can be left out, and this is the label of the tick that takes them along.
    choice: str = ""

    @property
    def key(self) -> str:
        return f"{self.name}-{self.subject}"

    @property
    def report(self) -> str:
        """For someone who was not asked."""
        return _("%(text)s They go too.") % {"text": self.text} if self.choice else self.text


class Change(Protocol):
    def consequences(self) -> Iterable[Consequence]: ...


# It returns the names of the choices that are declined. It may also raise, which undoes the change.
Listener = Callable[[list[Consequence]], set[str]]
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def foresee(*changes: Change) -> list[Consequence]:
    found = {each.key: each for change in changes for each in change.consequences()}
    return list(found.values())


def announce(*changes: Change) -> set[str]:
    """Call it before anything is committed or sent. Returns the names of the choices that were declined."""
    listener = _listener.get()
    found = foresee(*changes) if listener else []
    return listener(found) if listener and found else set()


def is_heard() -> bool:
    return _listener.get() is not None


@contextmanager
def heard_by(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def collected() -> Iterator[list[Consequence]]:
    """For those who cannot be asked: everything goes ahead, and the list says what that meant."""
    heard: list[Consequence] = []

    def note(found: list[Consequence]) -> set[str]:
        heard.extend(found)
        return set()

    with heard_by(note):
        yield heard


@contextmanager
def together() -> Iterator[None]:
    """The edits of one transaction are announced as one, at its end. Edits have no choices."""
    listener = _listener.get()
    if listener is None:
        yield
        return
    with collected() as heard:
        yield
    if heard:
        listener(list({each.key: each for each in heard}.values()))
