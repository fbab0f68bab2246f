"""What a funnel file needs and this installation lacks: users, values and secrets."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from django.contrib.auth.models import User
from django.utils.translation import gettext as _

from config.funnel_file import Section, parsing
from funnels.models import Processor
from processors import inline_secrets, paths, registry, variables
from processors.failures import Broken
from processors.forms import SettingsError
from processors.models import Configured, Connection

CONNECTIONS, PROCESSORS = "connections", "processors"
# For a connection or a step, as (CONNECTIONS, its name): what each `<secret>` in its settings stands for.
Keys = Mapping[tuple[str, str], Mapping[str, str]]


@dataclass
class Secret:
    """A secret setting that the file leaves out, or a `<secret>` in it, for which nothing is stored here."""

    # CONNECTIONS or PROCESSORS, and the name of one.
    holder: tuple[str, str]
    thing: Configured
    # The holder's settings, inside the document.
    settings: Section
    setting: str
    required: bool
    # For a `<secret>`: each place that reads the same, as the key in all three paths of an upsert does.
    places: list[inline_secrets.Place] = field(default_factory=list)

    @property
    def place_in_file(self) -> tuple[str, ...]:
        return (*self.holder, "config", self.setting) if self.holder[0] == PROCESSORS else (*self.holder, self.setting)


@dataclass
class Needs:
    # The names that no user has, under "owner" and "deputy".
    users: dict[str, str]
    # The name of each, with the first step that reads it.
    values: dict[str, str]
    secrets: list[Secret]

    def __bool__(self) -> bool:
        return bool(self.users or self.values or self.secrets)

    def refuse(self) -> None:
        """Raises a SettingsError that names all that the import cannot do without."""
        said = []
        for role, name in self.users.items():
            problem = _("There is no user “%(name)s”. Add that user, or name another in the file.")
            said.append(f"{role}: {problem % {'name': name}}")
        if self.values:
            problem = _("This installation has no value for: %(names)s. Add it under Values, or with `vars set`.")
            names = ", ".join(f"meta.vars.{name}" for name in self.values)
            first_step = next(iter(self.values.values()))
            said.append(f"{PROCESSORS}: {first_step}: config: {problem % {'names': names}}")
        if required := [_described(each) for each in self.secrets if each.required]:
            problem = _(
                "These secrets are missing: %(places)s. Write them into the file, or write ${NAME} there and use "
                "`import_funnel --expand-env`, or import it in the admin, which asks for them."
            )
            said.append(problem % {"places": "; ".join(required)})
        if said:
            raise SettingsError(" ".join(said))

    def warnings(self) -> list[str]:
        """An export does not say which of the optional secrets its connection had."""
        bare = [each for each in self.secrets if not inline_secrets.places(each.thing.settings_form, each.settings)]
        names = dict.fromkeys(each.holder[1] for each in bare)
        warning = _("The connection “%(name)s” has no secrets. If the service needs any, enter them under Connections.")
        return [warning % {"name": name} for name in names]


def of(document: Any, keys: Keys | None = None, *, may_connect: bool = True) -> Needs:
    """It passes over whatever is wrong in the document, which is for the import to name."""
    document, keys = _section(document), keys or {}
    listed = document.get(PROCESSORS)
    steps = [each for each in map(_section, listed if isinstance(listed, list) else []) if "name" in each]
    found = list(_in_connections(document, keys)) if may_connect else []
    found += _in_steps(str(document.get("slug", "")).strip(), steps, keys)
    values: dict[str, str] = {}
    for step in steps:
        for name in variables.missing_from(_section(step.get("config"))):
            values.setdefault(paths.spelling(values, name), str(step["name"]))
    return Needs(_unknown_users(document), values, found)


def _unknown_users(document: Section) -> dict[str, str]:
    given = parsing.filled(document)
    named = {role: given[role] for role in ("owner", "deputy") if isinstance(given.get(role), str)}
    return {role: name for role, name in named.items() if not User.objects.filter(username=name).exists()}


def _in_connections(document: Section, keys: Keys) -> Iterator[Secret]:
    for name, section in _section(document.get(CONNECTIONS)).items():
        stored, section = Connection.objects.filter(name=name).first(), _section(section)
        kind = str(section.get("kind", stored.kind if stored else ""))
        if kind in registry.services() and (not stored or stored.kind == kind):
            yield from _lacking((CONNECTIONS, name), stored or Connection(kind=kind), section, keys)


def _in_steps(slug: str, steps: list[Section], keys: Keys) -> Iterator[Secret]:
    stored = {each.name: each for each in Processor.objects.present().filter(funnel__slug=slug)}
    for section in steps:
        name, kind = str(section["name"]).strip(), str(section.get("kind"))
        if kind in registry.kinds():
            step = stored.get(name) or stored.get(str(section.get("was"))) or Processor()
            step.kind = kind
            yield from _lacking((PROCESSORS, name), step, _section(section.get("config")), keys)


def _lacking(holder: tuple[str, str], thing: Configured, settings: Section, keys: Keys) -> Iterator[Secret]:
    form = thing.settings_form
    given = {name: value for name, value in parsing.filled(settings).items() if name in form.base_fields}
    is_connection, required = holder[0] == CONNECTIONS, []
    with suppress(SettingsError, Broken):
        # What the file leaves out of a connection stays as it is.
        merged = {**thing.config, **given} if is_connection else given
        required = form.secrets_required(thing.with_stored_secrets(merged))
    # A file that has any of the secrets was not exported, and its author has left the others out on purpose.
    has_some = any(name in given for name in form.secret_names()) or inline_secrets.hide(form, given, {})[1]
    in_use = form.secrets_in_use(given) if is_connection and not thing.pk and not has_some else []
    for name in dict.fromkeys([*required, *in_use]):
        yield Secret(holder, thing, settings, name, required=name in required)
    known = {*thing.inline_keys, *keys.get(holder, {})}
    by_label: dict[str, list[inline_secrets.Place]] = {}
    for place in inline_secrets.places(form, given):
        if place.name not in known:
            by_label.setdefault(place.label, []).append(place)
    for places in by_label.values():
        yield Secret(holder, thing, settings, places[0].setting, required=True, places=places)


def _described(secret: Secret) -> str:
    place = ": ".join(secret.place_in_file)
    return f"{place} ({secret.places[0].label})" if secret.places else place


def _section(value: Any) -> Section:
    return value if isinstance(value, dict) else {}
