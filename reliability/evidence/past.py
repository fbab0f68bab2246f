"""A funnel's steps and the installation's values as they were, which spares the engine from noting them."""

from bisect import bisect_right
from datetime import datetime
from functools import cached_property
from typing import Any

from funnels.models import Funnel, Mode, Processor, Version
from processors import variables
from reliability.models import PastValue


class Past:
    def __init__(self, funnel: Funnel) -> None:
        self.funnel = funnel
        self._loaded: dict[int, Version] = {}
        self._values: dict[datetime, dict[str, str]] = {}

    @cached_property
    def _versions(self) -> list[tuple[int, datetime]]:
        return list(self.funnel.versions.order_by("number").values_list("pk", "created_at"))

    def step(self, step: Processor, moment: datetime) -> dict[str, Any]:
        """Its entry in the funnel file of that time. Empty if no version of that time has it."""
        if not self._versions:
            return {"kind": step.kind, "mode": step.mode, "config": step.config}
        return self._entry(step, max(self._count_until(moment) - 1, 0))

    def was_manual(self, step: Processor, moment: datetime) -> bool:
        return bool(self.step(step, moment).get("mode") == Mode.MANUAL)

    def made_auto(self, step: Processor, since: datetime, until: datetime) -> Version | None:
        for place in range(self._count_until(since), self._count_until(until)):
            entry = self._entry(step, place)
            if entry and entry.get("mode") != Mode.MANUAL:
                return self._version(place)
        return None

    def values(self, moment: datetime) -> dict[str, str]:
        if moment not in self._values:
            # The first change after that moment has the value that it replaced.
            replaced = PastValue.objects.filter(until__gt=moment).order_by("-id").values_list("name", "value")
            self._values[moment] = variables.stored() | dict(replaced)
        return self._values[moment]

    def _count_until(self, moment: datetime) -> int:
        return bisect_right(self._versions, moment, key=lambda version: version[1])

    def _version(self, place: int) -> Version:
        if place not in self._loaded:
            self._loaded[place] = Version.objects.get(pk=self._versions[place][0])
        return self._loaded[place]

    def _entry(self, step: Processor, place: int) -> dict[str, Any]:
        version = self._version(place)
        entries = version.document.get("processors", [])
        return next((each for each in entries if version.processor_ids.get(each["name"]) == step.pk), {})
