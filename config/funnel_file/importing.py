"""Creating or updating a funnel from its file, all or nothing."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from config.funnel_file import FORMAT, FUNNEL_GROUPS, PROCESSOR_GROUPS, Section, needs, parsing, tables
from config.funnel_file.forms import ConnectionForm, FunnelForm, ProcessorForm, ScheduleForm
from config.funnel_file.parsing import filled, is_nothing
from config.funnel_file.sections import as_section, form_values, inside, known_kind, valid_form
from funnels import graph_rules
from funnels.graph import Graph
from funnels.models import Branch, Funnel, Processor, Version
from processors import inline_secrets, registry
from processors.forms import SettingsError, refuse_unknown, suggestion
from processors.models import Connection
from scheduling import consequences
from scheduling.actions import editing
from scheduling.models import Schedule
from scheduling.triggers import schedules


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
    document = as_section(document)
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
            with inside("connections"):
                for name, section in as_section(document.get("connections", "")).items():
                    with inside(name):
                        warnings += _save_connection(funnel, name, as_section(section), trust, keys)
            with inside("processors"):
                # In a file for a funnel that has steps, an empty list is more likely a mistake than a wish.
                is_empty = document.get("processors") == [] and (restoring or not funnel.processors.present().exists())
                sections = {} if is_empty else _processor_sections(document.get("processors"))
                warnings += _save_processors(funnel, sections, force, restoring, keys)
                warnings += tables.make_missing(funnel)
            with inside("schedule"):
                _save_schedule(funnel, document.get("schedule", ""))
    return Imported(funnel, created, warnings + graph_rules.warnings(Graph(funnel)))


def _save_funnel(document: Section, replace: bool, restoring: Version | None) -> tuple[Funnel, bool]:
    values = form_values(document, FunnelForm, FUNNEL_GROUPS, ["connections", "processors", "schedule"])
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
    funnel: Funnel = valid_form(FunnelForm, values, stored or Funnel(), FUNNEL_GROUPS).instance
    editing.save_funnel(funnel)
    return funnel, stored is None


def _save_connection(funnel: Funnel, name: str, section: Section, trust: Trust, keys: needs.Keys) -> list[str]:
    """Returns its warnings."""
    stored = Connection.objects.filter(name=name).first()
    # A connection is shared, so what the file leaves out stays as it is.
    kind = known_kind(section.pop("kind", stored.kind if stored else ""), registry.services())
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
    valid_form(ConnectionForm, shared, connection)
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


def _processor_sections(listed: Any) -> dict[str, Section]:
    if not isinstance(listed, list) or not listed:
        raise SettingsError(_("Expected a list of processors, each with a name and a kind."))
    sections: dict[str, Section] = {}
    for number, entry in enumerate(listed, 1):
        with inside(f"#{number}"):
            section = as_section(entry)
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
        with inside(name):
            warnings += _save_processor(saved[name], section, order)
    for name, section in sections.items():
        with inside(name, "after"):
            editing.set_parents(saved[name], _parents(section.get("after"), saved))
    graph_rules.check(Graph(funnel))
    return warnings


def _save_processor(processor: Processor, section: Section, order: int) -> list[str]:
    values = form_values(section, ProcessorForm, PROCESSOR_GROUPS, ["kind", "config", "after", "was"])
    processor.kind, processor.order = known_kind(section.get("kind", ""), registry.kinds()), order
    valid_form(ProcessorForm, values, processor, PROCESSOR_GROUPS)
    with inside("config"):
        refuse_unknown(config := as_section(section.get("config", "")), processor.settings_form.base_fields)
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
    values = as_section(section)
    if not values.get("at") and not values.get("every_minutes"):
        refuse_unknown(values, ScheduleForm.base_fields)
        raise SettingsError(_("Say when it first fires, as in `at: 09:00`."))
    form = valid_form(ScheduleForm, values, schedule)
    schedules.save(schedule, again_today=form.cleaned_data["again_today"])
