"""Which elements an XML file has, and which of them are its records."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from django.utils.translation import gettext as _

from processors.files import objects
from processors.files.base import Unreadable, shown
from processors.files.xml_elements import Pass
from processors.paths import fold

_MOST_KINDS = 10_000
# Feeds whose other lists, such as currencies and categories, only describe the records.
_FEEDS = (["yml_catalog", "shop", "offers", "offer"], ["rss", "channel", "item"], ["feed", "entry"])
_LIST_NAMES = {"items", "records", "results", "rows", "list"}
_IDENTIFIERS = {"id", "number", "ид", "номер"}


@dataclass
class Kind:
    """All the elements that the same names lead to."""

    place: list[str]
    children: dict[str, "Kind"] = field(default_factory=dict)
    attributes: set[str] = field(default_factory=set)
    count: int = 0
    # Whether one parent holds several, and the parent's `count` when one was last seen.
    repeats: bool = False
    seen_in: int = -1

    @property
    def name(self) -> str:
        return fold(self.place[-1].rpartition(":")[2])

    @property
    def has_fields(self) -> bool:
        return bool(self.children or self.attributes)

    @property
    def values(self) -> set[str]:
        """The names of its attributes, and of its children that hold only text."""
        return {*map(fold, self.attributes), *(each.name for each in self.children.values() if not each.has_fields)}

    def lists(self, child: "Kind") -> bool:
        """Whether the names say that it is a list of `child`, as with `offers` and `offer`."""
        stem = child.name[:-1] or child.name
        return len(self.children) == 1 and (self.name in _LIST_NAMES or stem in self.name)

    def descendants(self) -> Iterator["Kind"]:
        for child in self.children.values():
            yield child
            yield from child.descendants()


def outline(reading: Pass) -> Kind:
    """The root's kind. The whole file is parsed, so a broken one is refused here."""
    document = Kind([])
    stack = [document]
    kinds = 0

    def opened(name: str, attributes: dict[str, str]) -> None:
        nonlocal kinds
        parent = stack[-1]
        if name not in parent.children:
            kinds += 1
            if len(stack) > objects.DEEPEST:
                raise Unreadable(objects.too_deep())
            if kinds > _MOST_KINDS:
                raise Unreadable(_("The XML has over 10,000 differently named elements."))
            parent.children[name] = Kind([*parent.place, name])
        kind = parent.children[name]
        kind.count += 1
        kind.repeats = kind.repeats or kind.seen_in == parent.count
        kind.seen_in = parent.count
        if attributes:
            kind.attributes.update(each for each in attributes if not each.startswith(("xmlns", "xsi:")))
        stack.append(kind)

    reading.parser.StartElementHandler = opened
    reading.parser.EndElementHandler = lambda _name: stack.pop()
    for _chunk in reading.chunks():
        pass
    return next(iter(document.children.values()))


def records_place(root: Kind, items: str) -> list[str]:
    """The names that lead to the records, or none if the list is empty. `items` is the setting."""
    if items == objects.WHOLE_FILE:
        return root.place
    if items:
        return _stated(root, items)
    places = [root.place, *(kind.place for kind in root.descendants())]
    for feed in _FEEDS:
        # Other formats have a root called `feed` too, so that name alone proves nothing.
        if feed in places or (len(feed) > 2 and feed[:-1] in places):
            return feed
    if not root.children and not root.attributes:
        return []
    found = list(_lists(root)) or _lone(root)
    if len(found) == 1 and not _may_be_part_of_a_record(root, found[0]) and not _has_twin(root, found[0]):
        return found[0].place
    raise objects.ask_for_items(_likely_places(root))


def _lists(parent: Kind) -> Iterator[Kind]:
    """The outermost elements that stand in a list, even a list of one."""
    for child in parent.children.values():
        is_wrapper = any(child.lists(each) and each.has_fields for each in child.children.values())
        if child.has_fields and (child.repeats or (parent.lists(child) and not is_wrapper)):
            yield child
        else:
            yield from _lists(child)


def _lone(parent: Kind) -> list[Kind]:
    """In a file with no evident list, what may be its one record, or its list of plain values."""
    children = list(parent.children.values())
    if len(children) == 1 and (children[0].repeats or parent.lists(children[0])):
        return children
    filled = [child for child in children if child.has_fields]
    return _lone(filled[0]) if len(filled) == 1 and not filled[0].values else filled


def _may_be_part_of_a_record(root: Kind, kind: Kind) -> bool:
    """The lines of a file's only order repeat as well, but the order has values of its own."""
    parent = root
    for name in kind.place[1:-1]:
        parent = parent.children[name]
        if (parent.values and len(parent.children) > 1) or parent.values & _IDENTIFIERS:
            return True
    return bool(root.values & _IDENTIFIERS) and kind.name not in _IDENTIFIERS


def _has_twin(root: Kind, kind: Kind) -> bool:
    """Whether an element elsewhere has most of the same fields, and so may be a record that would be left out."""
    fields = kind.values
    return any(
        len(other.values & fields) * 2 > len(fields)
        for other in root.descendants()
        if other.place[: len(kind.place)] != kind.place
    )


def _stated(root: Kind, items: str) -> list[str]:
    def named(wanted: str) -> list[Kind]:
        kinds = {"." + fold(".".join(kind.place)): kind for kind in (root, *root.descendants())}
        if f".{wanted}" in kinds:
            return [kinds[f".{wanted}"]]
        return [kind for path, kind in kinds.items() if path.endswith(f".{wanted}")]

    wanted = fold(items.replace("/", ".").strip("."))
    found = named(wanted)
    if len(found) == 1:
        kind = found[0]
        inner = [child for child in kind.children.values() if child.has_fields and kind.lists(child)]
        is_whole_list = inner and not kind.repeats and not kind.values & _IDENTIFIERS
        return inner[0].place if is_whole_list else kind.place
    if found:
        raise objects.ask_for_items(_likely_places(root))
    holders = named(wanted.rpartition(".")[0])
    if not root.children or (holders and not any(holder.children for holder in holders)):
        return []
    raise objects.ask_for_items(_likely_places(root), items)


def _likely_places(root: Kind) -> list[str]:
    kinds = [kind for kind in root.descendants() if kind.repeats or kind.values]
    kinds.sort(key=lambda kind: (not kind.children, len(kind.place)))
    return [".".join(map(shown, kind.place)) for kind in kinds]
