"""Creating or updating a funnel from its file, all or nothing."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from django import forms
from django.contrib.auth.models import User
from django.db import models, transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from config.funnel_file import FORMAT, FUNNEL_GROUPS, PROCESSOR_GROUPS, needs, parsing, tables
from config.funnel_file.forms import ConnectionForm, FunnelForm, ProcessorForm, ScheduleForm
from config.funnel_file.parsing import filled, is_nothing
from funnels.graph import Graph
from funnels.models import Branch, Funnel, Processor, Version
from processors import inline_secrets, registry
from processors.failures import Broken
from processors.forms import SettingsError, bind, refuse_unknown, suggestion
from processors.models import Connection
from scheduling import consequences
from scheduling.actions import editing
from scheduling.models import Schedule
from scheduling.triggers import schedules

Section = dict[str, Any]
Groups = Mapping[str, Mapping[str, str]]


class Trust(Enum):
    """What a file may do to connections."""

    USE = auto()
    CHANGE = auto()
    # Also send stored secrets to a new address. Whoever runs a command can read them anyway.
    FULL = auto()


def trust_of(user: User) -> Trust:
    may_connect = user.has_perms(["processors.add_connection", "processors.change_connection"])
    return Trust.CHANGE if may_connect else Trust.USE


@dataclass
class Imported:
    funnel: Funnel
    created: bool
    warnings: list[str]


def import_bytes(content: bytes, *, force: bool = False) -> Imported:
    return import_document(parsing.parse(content), force=force)


def import_document(
    document: Any,
    *,
    force: bool = False,
    replace: bool = True,
    trust: Trust = Trust.FULL,
    restoring: Version | None = None,
    keys: needs.Keys | None = None,
) -> Imported:
    """Raises SettingsError, with the place, and then changes nothing.

    With `restoring`, the funnel and its processors are found by that version's ids before their names.
    `keys` has what a `<secret>` stands for, where none is stored.
    """
    document = _section(document)
    if (version := str(document.pop("format", FORMAT))) != str(FORMAT):
        raise SettingsError(_("This release reads format 1, not “%(format)s”.") % {"format": version}, "format")
    keys, warnings = keys or {}, []
    with transaction.atomic(), consequences.together():
        if not restoring:
            lacking = needs.of(document, keys, may_connect=trust != Trust.USE)
            lacking.refuse()
            warnings += lacking.warnings()
        funnel, created = _save_funnel(document, replace, restoring)
        with editing.editing(funnel), timezone.override(funnel.zone):
            with _inside("connections"):
                for name, section in _section(document.get("connections", "")).items():
                    with _inside(name):
                        warnings += _save_connection(funnel, name, _section(section), trust, keys)
            with _inside("processors"):
                # In a file for a funnel that has steps, an empty list is more likely a mistake than a wish.
                is_empty = document.get("processors") == [] and (restoring or not funnel.processors.present().exists())
                sections = {} if is_empty else _sections(document.get("processors"))
                warnings += _save_processors(funnel, sections, force, restoring, keys)
                warnings += tables.make_missing(funnel)
            with _inside("schedule"):
                _save_schedule(funnel, document.get("schedule", ""))
    return Imported(funnel, created, warnings + Graph(funnel).warnings())


def _save_funnel(document: Section, replace: bool, restoring: Version | None) -> tuple[Funnel, bool]:
    values = _flat(document, FunnelForm, FUNNEL_GROUPS, ["connections", "processors", "schedule"])
    values = {"name": values.get("slug", ""), **filled(values)}
    for role in ("owner", "deputy"):
        if isinstance(name := values.get(role), str) and not is_nothing(name):
            if not (user := User.objects.filter(username=name).first()):
                raise SettingsError(_("There is no user “%(name)s”.") % {"name": name}, role)
            values[role] = user.pk
    stored = Funnel.objects.filter(slug=str(values.get("slug", "")).strip()).first()
    if restoring:
        stored = Funnel.objects.get(pk=restoring.funnel_id)
    elif stored and not replace:
        raise SettingsError(_("The funnel “%(name)s” already has this slug.") % {"name": stored}, "slug")
    funnel: Funnel = _bound(FunnelForm, values, stored or Funnel(), FUNNEL_GROUPS).instance
    editing.save_funnel(funnel)
    return funnel, stored is None


def _save_connection(funnel: Funnel, name: str, section: Section, trust: Trust, keys: needs.Keys) -> list[str]:
    """Returns its warnings."""
    stored = Connection.objects.filter(name=name).first()
    # A connection is shared, so what the file leaves out stays as it is.
    kind = _kind(section.pop("kind", stored.kind if stored else ""), registry.services())
    if stored and stored.kind != kind:
        raise SettingsError(_("It already exists, with the kind %(kind)s.") % {"kind": stored.kind}, "kind")
    if not stored and trust == Trust.USE:
        raise SettingsError(_("There is no such connection. Ask an administrator to add it."))
    connection = stored or Connection(kind=kind)
    limit = connection.calls_per_second
    refuse_unknown(section, ["kind", "calls_per_second", *connection.settings_form.base_fields])
    shared = {
        "name": parsing.quoted(name),
        "calls_per_second": section.pop("calls_per_second", connection.calls_per_second),
    }
    _bound(ConnectionForm, shared, connection)
    before, stored_keys = connection.config, connection.inline_keys
    given = {name: value for name, value in before.items() if name not in section} | filled(section)
    whole = connection.with_stored_secrets(given)
    form = connection.settings_form
    if trust == Trust.USE:
        current = form.parse(connection.with_stored_secrets(connection.typed_config))
        wanted = form.parse(inline_secrets.reveal(form, whole, stored_keys))
        has_secrets = any(name in given for name in form.secret_names())
        if has_secrets or limit != connection.calls_per_second or wanted != current:
            raise SettingsError(_("The file changes this connection, which takes an administrator."))
        return []
    connection.offered_keys = keys.get((needs.CONNECTIONS, name), {})
    editing.save_connection(connection, form.parse(whole), by=funnel)
    guarded = connection.service_class.guarded_fields()
    moved = any(before.get(field) != connection.config.get(field) for field in guarded)
    kept = [place.setting for place in inline_secrets.places(form, given) if place.name in stored_keys]
    kept += whole.keys() - given.keys()
    if moved and kept:
        if trust != Trust.FULL:
            raise SettingsError(_("The address has changed, so enter this again."), min(kept))
        return [_("The address of “%(name)s” has changed, and its stored secrets now go there.") % {"name": name}]
    return []


def _sections(listed: Any) -> dict[str, Section]:
    if not isinstance(listed, list) or not listed:
        raise SettingsError(_("Expected a list of processors, each with a name and a kind."))
    sections: dict[str, Section] = {}
    for number, entry in enumerate(listed, 1):
        with _inside(f"#{number}"):
            section = _section(entry)
            if not isinstance(name := section.get("name"), str) or not name.strip():
                raise SettingsError(_("It has no name."))
        if sections.setdefault(name.strip(), section) is not section:
            raise SettingsError(_("Two processors have this name."), name)
    return sections


def _save_processors(
    funnel: Funnel, sections: dict[str, Section], force: bool, restoring: Version | None, keys: needs.Keys
) -> list[str]:
    """Returns their warnings."""
    unmatched = {each.name: each for each in funnel.processors.present()}
    new = {name: filled(each) for name, each in sections.items() if name not in unmatched}
    renamed = {name: str(each["was"]) for name, each in new.items() if "was" in each}
    if restoring:
        names = {each.pk: name for name, each in unmatched.items()}
        renamed = {name: names[pk] for name, pk in restoring.processor_ids.items() if pk in names}
    matched = {name: unmatched.pop(old) for name, old in renamed.items() if old in unmatched}
    matched |= {name: unmatched.pop(name) for name in sections if name in unmatched and name not in matched}
    for processor in unmatched.values():
        try:
            editing.remove_processor(processor, force=force)
        except editing.NeedsConfirmation as error:
            if restoring:
                raise
            hint = _("To rename it, write `was: %(name)s`; to remove it, use --force.") % {"name": processor.name}
            raise editing.NeedsConfirmation(f"{error.message} {hint}", *error.place) from None

    saved = {name: matched.get(name) or Processor(funnel=funnel) for name in sections}
    warnings = []
    for order, (name, section) in enumerate(sections.items(), 1):
        saved[name].offered_keys = keys.get((needs.PROCESSORS, name), {})
        with _inside(name):
            warnings += _save_processor(saved[name], section, order)
    for name, section in sections.items():
        with _inside(name, "after"):
            editing.set_parents(saved[name], _parents(section.get("after"), saved))
    Graph(funnel).check()
    return warnings


def _save_processor(processor: Processor, section: Section, order: int) -> list[str]:
    values = _flat(section, ProcessorForm, PROCESSOR_GROUPS, ["kind", "config", "after", "was"])
    processor.kind, processor.order = _kind(section.get("kind", ""), registry.kinds()), order
    _bound(ProcessorForm, values, processor, PROCESSOR_GROUPS)
    with _inside("config"):
        refuse_unknown(config := _section(section.get("config", "")), processor.settings_form.base_fields)
        given = processor.with_stored_secrets(filled(config))
        return editing.save_processor(processor, processor.settings_form.parse(given))


def _parents(after: Any, processors: dict[str, Processor]) -> editing.Parents | None:
    if after in (None, []) or is_nothing(after):
        return None
    parents = []
    for entry in map(str, after if isinstance(after, list) else [after]):
        name, _dot, branch = entry.rpartition(".")
        if branch not in Branch.values or not name or entry in processors:
            name, branch = entry, Branch.NEXT
        if name not in processors:
            raise SettingsError(_("There is no processor “%(name)s”.") % {"name": name} + suggestion(name, processors))
        parents.append((processors[name], branch))
    return parents


def _save_schedule(funnel: Funnel, section: Any) -> None:
    if is_nothing(section):
        Schedule.objects.filter(funnel=funnel).delete()
        return
    schedule = Schedule.objects.filter(funnel=funnel).first() or Schedule()
    schedule.funnel = funnel
    values = _section(section)
    if not values.get("at") and not values.get("every_minutes"):
        refuse_unknown(values, ScheduleForm.base_fields)
        raise SettingsError(_("Say when it first fires, as in `at: 09:00`."))
    form = _bound(ScheduleForm, values, schedule)
    schedules.save(schedule, again_today=form.cleaned_data["again_today"])


def _flat(section: Section, form: type[forms.ModelForm], groups: Groups, others: list[str]) -> Section:
    """The values for `form`, with the groups opened up and the `others` left out."""
    grouped = {field for group in groups.values() for field in group.values()}
    plain = [name for name in form.base_fields if name not in grouped]
    refuse_unknown(section, [*plain, *groups, *others])
    values = {name: section[name] for name in plain if name in section}
    for title, group in groups.items():
        with _inside(title):
            refuse_unknown(members := _section(section.get(title, "")), group)
            values |= {group[name]: value for name, value in members.items()}
    return values


def _bound(form: Any, values: Section, instance: models.Model, groups: Groups | None = None) -> Any:
    """A valid form that has filled `instance`. What `values` leaves out goes back to its default."""
    defaults = forms.model_to_dict(type(instance)(), list(form.base_fields))
    refuse_unknown(values, form.base_fields)
    try:
        return bind(form, filled(values), defaults, instance=instance)
    except SettingsError as error:
        places = {field: (title, key) for title, group in (groups or {}).items() for key, field in group.items()}
        raise SettingsError(error.message, *places.get("".join(error.place), error.place)) from None


def _kind(name: Any, known: Mapping[str, object]) -> str:
    if not isinstance(name, str) or name not in known:
        problem = _("Unknown kind “%(name)s”.") % {"name": name} if name else _("It has no kind.")
        raise SettingsError(problem + suggestion(str(name), known), "kind")
    return name


def _section(value: Any) -> Section:
    if is_nothing(value):
        return {}
    if not isinstance(value, dict):
        raise SettingsError(_("Expected names with their values, as {name: value}."))
    return dict(value)


@contextmanager
def _inside(*place: str) -> Iterator[None]:
    try:
        yield
    except SettingsError as error:
        raise type(error)(error.message, *place, *error.place) from None
    except Broken as error:
        raise SettingsError(error.message, *place) from None
