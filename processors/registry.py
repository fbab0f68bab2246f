"""Every kind of processor and of connection: ours, and those that other packages add by entry point."""

import importlib
import pkgutil
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from django.utils.translation import gettext as _

from processors.contract import Kind
from processors.failures import Broken
from processors.services.base import Service


def _discover(package: str, group: str, base: type) -> dict[str, Any]:
    found = [entry.load() for entry in entry_points(group=group)]
    for info in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
        members = vars(importlib.import_module(info.name)).values()
        found += [member for member in members if isinstance(member, type) and issubclass(member, base)]
    return dict(sorted({cls.name: cls for cls in found if "name" in vars(cls)}.items()))


@cache
def kinds() -> dict[str, type[Kind]]:
    return _discover("processors.kinds", "sluice.kinds", Kind)


@cache
def services() -> dict[str, type[Service]]:
    return _discover("processors.services", "sluice.connections", Service)


def kind(name: str) -> type[Kind]:
    if name not in kinds():
        raise Broken(_("The kind “%(name)s” is not installed.") % {"name": name})
    return kinds()[name]


def service(name: str) -> type[Service]:
    if name not in services():
        raise Broken(_("The kind “%(name)s” is not installed.") % {"name": name})
    return services()[name]
