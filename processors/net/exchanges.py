"""Lets the engine see the HTTP exchanges that a step makes, for the record's trace."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol


class Reply(Protocol):
    """What a trace needs of `processors.http.Reply`, which imports this module."""

    @property
    def status(self) -> int: ...

    @property
    def body(self) -> bytes: ...

    @property
    def content_type(self) -> str: ...

    @property
    def charset(self) -> str: ...


@dataclass(slots=True)
class Exchange:
    """As it went over the wire, secrets included."""

    method: str
    url: str
    headers: Mapping[str, str]
    body: bytes | None
    # None if no reply came.
    reply: Reply | None = None


_listener: ContextVar[list[Exchange] | None] = ContextVar("exchanges", default=None)


@contextmanager
def collected() -> Iterator[list[Exchange]]:
    made: list[Exchange] = []
    token = _listener.set(made)
    try:
        yield made
    finally:
        _listener.reset(token)


def begin(method: str, url: str, headers: Mapping[str, str], body: bytes | None) -> Exchange:
    exchange = Exchange(method, url, headers, body)
    made = _listener.get()
    if made is not None:
        made.append(exchange)
    return exchange
