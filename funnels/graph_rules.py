"""The rules that a funnel's graph must keep, and what its author should be warned of."""

from collections import Counter
from graphlib import CycleError

from django.utils.translation import gettext as _

from funnels import queries
from funnels.graph import Graph, branches
from funnels.models import Branch
from processors.forms import SettingsError
from processors.templates import templates_in


def check(graph: Graph) -> None:
    """Raise SettingsError, placed at a processor's name, unless every step can be reached."""
    _check_processors(graph)
    _check_branches(graph)
    _check_for_loops(graph)


def _check_processors(graph: Graph) -> None:
    for name, times in Counter(each.name for each in graph.processors.values()).items():
        if times > 1:
            raise SettingsError(_("Two processors have this name."), name)
    for each in graph.processors.values():
        if each.is_source and graph.links_to(each):
            raise SettingsError(_("A source cannot come after another processor."), each.name)
        if not each.is_source and not graph.links_to(each):
            raise SettingsError(_("A step must come after a source or another step."), each.name)


def _check_branches(graph: Graph) -> None:
    for link in graph.links:
        if link.branch == Branch.REMOVED and not link.parent.kind_class.splits:
            problem = _("“%(parent)s” does not split a list, so it has no Removed branch.")
            raise SettingsError(problem % {"parent": link.parent.name}, link.child.name)
        if link.branch not in (*branches(link.parent), queries.DIRECT):
            problem = (
                _("“%(parent)s” decides, so say which branch: %(parent)s.yes or %(parent)s.no.")
                if link.parent.kind_class.decides_with(link.parent.config)
                else _("“%(parent)s” does not decide, so it has no Yes or No branch.")
            )
            raise SettingsError(problem % {"parent": link.parent.name}, link.child.name)


def _check_for_loops(graph: Graph) -> None:
    try:
        graph.parents_first()
    except CycleError as error:
        names = [graph.processors[pk].name for pk in error.args[1]]
        raise SettingsError(_("The links make a loop: %(loop)s.") % {"loop": " → ".join(names)}, names[0]) from None


def warnings(graph: Graph) -> list[str]:
    return [*_shared_keys(graph), *_fields_in_keys(graph), *_unused_replies(graph), *_about_settings(graph)]


def _about_settings(graph: Graph) -> list[str]:
    steps = graph.processors.values()
    return [f"{step.name}: {said}" for step in steps for said in step.traits.settings_warnings(step.config)]


def _unused_replies(graph: Graph) -> list[str]:
    warning = _("The `reply` of “%(step)s” is not used: only a funnel that runs at once can answer with it.")
    unused = [
        each for each in graph.roots if each.takes_posts and each.config.get("reply") and not graph.funnel.is_sync
    ]
    return [warning % {"step": each.name} for each in unused]


def _fields_in_keys(graph: Graph) -> list[str]:
    warning = _(
        "In “%(step)s”, “%(field)s” goes into a key, so its filters work as in 0.1.0, which misreads some dates "
        "and rounds half to even. Send a separate field, or see “Keys” in the manual's page on templates."
    )
    return [
        warning % {"step": each.name, "field": name}
        for each in graph.processors.values()
        for name in each.key_fields()
        if any(found.calculates for found in templates_in(each.traits.computed_fields(each.config)[name]))
    ]


def _shared_keys(graph: Graph) -> list[str]:
    """Keys belong to the funnel, so two sources must not give one key to different things."""
    keyed = [(each, _fixed_start(each.config["key"])) for each in graph.roots if each.config.get("key")]
    return [
        _(
            "“%(first)s” and “%(second)s” could give the same key to different records. Unless they "
            "bring the same things, start each key with its own word, as in form-{{ id }}."
        )
        % {"first": first.name, "second": second.name}
        for index, (first, start) in enumerate(keyed)
        for second, other in keyed[:index]
        if start.startswith(other) or other.startswith(start)
    ]


def _fixed_start(key: str) -> str:
    return key.partition("{")[0]
