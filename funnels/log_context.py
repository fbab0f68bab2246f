"""The run that this thread works for, so that whatever it logs can name it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from funnels.models import Run

current: ContextVar[Mapping[str, object]] = ContextVar("run", default=MappingProxyType({}))


@contextmanager
def inside(run: "Run") -> Iterator[None]:
    token = current.set({"funnel": run.funnel.slug, "processor": run.processor.name, "run": run.pk})
    try:
        yield
    finally:
        current.reset(token)
