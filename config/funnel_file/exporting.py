"""A funnel as its file. Defaults are left out, and secrets always."""

from datetime import datetime, time, timedelta, tzinfo
from decimal import Decimal
from typing import Any

import yaml
from django.contrib.auth.models import User
from django.db import models

from config.funnel_file import FORMAT, FUNNEL_GROUPS, PROCESSOR_GROUPS, Groups
from config.funnel_file.forms import FunnelForm, ProcessorForm, ScheduleForm
from funnels.graph import Graph
from funnels.models import Funnel, Processor
from processors.models import Connection
from processors.values import spans
from scheduling.models import Schedule


def document(funnel: Funnel) -> dict[str, Any]:
    graph, tz = Graph(funnel), funnel.zone
    result = {"format": FORMAT, **_values(funnel, FunnelForm, FUNNEL_GROUPS, tz, always="time_zone")}
    if schedule := Schedule.objects.filter(funnel=funnel).first():
        result["schedule"] = _values(schedule, ScheduleForm, {}, tz, always="at")
    if used := Connection.objects.filter(processors__in=list(graph.processors)).distinct():
        result["connections"] = {connection.name: _connection(connection) for connection in used}
    result["processors"] = [_processor(processor, graph) for processor in graph.processors.values()]
    return result


def as_yaml(funnel: Funnel) -> str:
    return yaml.safe_dump(document(funnel), allow_unicode=True, sort_keys=False, default_flow_style=None, width=110)


def _connection(connection: Connection) -> dict[str, Any]:
    limit = {"calls_per_second": connection.calls_per_second} if connection.calls_per_second else {}
    return {"kind": connection.kind, **connection.config, **limit}


def _processor(processor: Processor, graph: Graph) -> dict[str, Any]:
    result: dict[str, Any] = {"name": processor.name, "kind": processor.kind}
    if links := graph.links_to(processor):
        result["after"] = [str(link) for link in links]
    result |= _values(processor, ProcessorForm, PROCESSOR_GROUPS, graph.funnel.zone)
    if config := processor.open_config:
        result["config"] = config
    return result


def _values(instance: models.Model, form: Any, groups: Groups, tz: tzinfo, always: str = "") -> dict[str, Any]:
    blank = type(instance)()
    values = {
        name: _scalar(getattr(instance, name), tz)
        for name in form._meta.fields
        if name == always or instance.serializable_value(name) != blank.serializable_value(name)
    }
    for title, group in groups.items():
        if members := {key: values.pop(field) for key, field in group.items() if field in values}:
            values[title] = members
    return values


def _scalar(value: Any, tz: tzinfo) -> Any:
    match value:
        case User():
            return value.get_username()
        case datetime():
            return value.astimezone(tz).isoformat(" ", "seconds" if value.second else "minutes")
        case time():
            return f"{value:%H:%M}"
        case timedelta():
            return spans.as_text(value)
        case Decimal():
            return format(value.normalize(), "f")
        case str():
            # A plain `str`, since YAML does not write a subclass such as a choice.
            return str.__str__(value)
    return value
