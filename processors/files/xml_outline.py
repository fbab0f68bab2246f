"""Which elements an XML file has, and which of them are its records."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from django.utils.translation import gettext as _

from processors.files import objects
from processors.files.base import Unreadable, shown
from processors.files.xml_elements import Scan
from processors.paths import fold

_MOST_TAGS = 10_000
# Feeds whose other lists, such as currencies and categories, only describe the records.
_FEEDS = (["yml_catalog", "shop", "offers", "offer"], ["rss", "channel", "item"], ["feed", "entry"])
_LIST_NAMES = {"items", "records", "results", "rows", "list"}
_IDENTIFIERS = {"id", "number", "ид", "номер"}


@dataclass
class Tag:
    """Stands for all the elements that the same path of names leads to."""

    place: list[str]
    children: dict[str, "Tag"] = field(default_factory=dict)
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

    def is_list_of(self, child: "Tag") -> bool:
        """Whether the names say that it is a list of `child`, as with `offers` and `offer`."""
        stem = child.name[:-1] or child.name
        return len(self.children) == 1 and (self.name in _LIST_NAMES or stem in self.name)

    def descendants(self) -> Iterator["Tag"]:
        for child in self.children.values():
            yield child
            yield from child.descendants()


def outline(scan: Scan) -> Tag:
    """The root's tag. The whole file is parsed, so a broken one is refused here."""
    document = Tag([])
    stack = [document]
    tags = 0

    def opened(name: str, attributes: dict[str, str]) -> None:
        nonlocal tags
        parent = stack[-1]
        if name not in parent.children:
            tags += 1
            if len(stack) > objects.DEEPEST:
                raise Unreadable(objects.too_deep())
            if tags > _MOST_TAGS:
                raise Unreadable(_("The XML has over 10,000 differently named elements."))
            parent.children[name] = Tag([*parent.place, name])
        tag = parent.children[name]
        tag.count += 1
        tag.repeats = tag.repeats or tag.seen_in == parent.count
        tag.seen_in = parent.count
        if attributes:
            tag.attributes.update(each for each in attributes if not each.startswith(("xmlns", "xsi:")))
        stack.append(tag)

    scan.parser.StartElementHandler = opened
    scan.parser.EndElementHandler = lambda _name: stack.pop()
    for _chunk in scan.chunks():
        pass
    return next(iter(document.children.values()))


def records_place(root: Tag, items: str) -> list[str]:
    """The names that lead to the records, or none if the list is empty. `items` is the setting."""
    if items == objects.WHOLE_FILE:
        return root.place
    if items:
        return _stated(root, items)
    places = [root.place, *(tag.place for tag in root.descendants())]
    for feed in _FEEDS:
        # Other formats have a root called `feed` too, so that name alone proves nothing.
        if feed in places or (len(feed) > 2 and feed[:-1] in places):
            return feed
    if not root.children and not root.attributes:
        return []
    found = list(_lists(root)) or _without_a_list(root)
    if len(found) == 1 and not _may_be_part_of_a_record(root, found[0]) and not _has_twin(root, found[0]):
        return found[0].place
    raise objects.ask_for_items(_likely_places(root))


def _lists(parent: Tag) -> Iterator[Tag]:
    """The outermost elements that stand in a list, even a list of one."""
    for child in parent.children.values():
        is_wrapper = any(child.is_list_of(each) and each.has_fields for each in child.children.values())
        if child.has_fields and (child.repeats or (parent.is_list_of(child) and not is_wrapper)):
            yield child
        else:
            yield from _lists(child)


def _without_a_list(parent: Tag) -> list[Tag]:
    """In a file with no evident list, what may be its one record, or its list of plain values."""
    children = list(parent.children.values())
    if len(children) == 1 and (children[0].repeats or parent.is_list_of(children[0])):
        return children
    filled = [child for child in children if child.has_fields]
    return _without_a_list(filled[0]) if len(filled) == 1 and not filled[0].values else filled


def _may_be_part_of_a_record(root: Tag, tag: Tag) -> bool:
    """The lines of a file's only order repeat as well, but the order has values of its own."""
    parent = root
    for name in tag.place[1:-1]:
        parent = parent.children[name]
        if (parent.values and len(parent.children) > 1) or parent.values & _IDENTIFIERS:
            return True
    return bool(root.values & _IDENTIFIERS) and tag.name not in _IDENTIFIERS


def _has_twin(root: Tag, tag: Tag) -> bool:
    """Whether an element elsewhere has most of the same fields, and so may be a record that would be left out."""
    fields = tag.values
    return any(
        len(other.values & fields) * 2 > len(fields)
        for other in root.descendants()
        if other.place[: len(tag.place)] != tag.place
    )


def _stated(root: Tag, items: str) -> list[str]:
    def named(wanted: str) -> list[Tag]:
        tags = {"." + fold(".".join(tag.place)): tag for tag in (root, *root.descendants())}
        if f".{wanted}" in tags:
            return [tags[f".{wanted}"]]
        return [tag for path, tag in tags.items() if path.endswith(f".{wanted}")]

    wanted = fold(items.replace("/", ".").strip("."))
    found = named(wanted)
    if len(found) == 1:
        tag = found[0]
        inner = [child for child in tag.children.values() if child.has_fields and tag.is_list_of(child)]
        is_whole_list = inner and not tag.repeats and not tag.values & _IDENTIFIERS
        return inner[0].place if is_whole_list else tag.place
    if found:
        raise objects.ask_for_items(_likely_places(root))
    holders = named(wanted.rpartition(".")[0])
    if not root.children or (holders and not any(holder.children for holder in holders)):
        return []
    raise objects.ask_for_items(_likely_places(root), items)


def _likely_places(root: Tag) -> list[str]:
    tags = [tag for tag in root.descendants() if tag.repeats or tag.values]
    tags.sort(key=lambda tag: (not tag.children, len(tag.place)))
    return [".".join(map(shown, tag.place)) for tag in tags]
