"""XML replies. XML has no lists: an element is one only where it is repeated, so a list of one or none needs care."""

from typing import Any

from django.utils.translation import gettext as _

from processors import kept_files, paths
from processors.failures import Broken
from processors.paths import Data
from processors.templates import as_text

# By the root's name, where a feed has its entries: RSS 2, Atom and RSS 1.
FEEDS = {"rss": "rss.channel.item", "feed": "feed.entry", "rdf:RDF": "rdf:RDF.item"}
# The same for a shop's catalogue in YML, whose offers have ids as other rows do.
_CATALOGUES = {"yml_catalog": "yml_catalog.shop.offers.offer"}
_KEYS = ("id", "@id")
_FEED_KEYS = ("guid", "id", "@rdf:about", "link")


def rows(document: Data, items: str) -> Any:
    """The elements at `items`, or MISSING if that is not where the rows are."""
    [(root, inner)] = document.items()
    items = items or FEEDS.get(root) or _CATALOGUES.get(root, "")
    if not items:
        # A root that holds elements of one name, and nothing else, is the list.
        children = list(_children(inner).values())
        if len(children) == 1 and isinstance(children[0], dict | list):
            return paths.MISSING if _only_wraps(children[0]) else _listed(children[0])
        return paths.MISSING if children else []
    found = paths.find(document, items)
    if found is not paths.MISSING:
        return paths.MISSING if root not in FEEDS and _only_wraps(found) else _listed(found)
    holder = paths.find(document, items.rpartition(".")[0])
    if holder is paths.MISSING:
        return paths.MISSING
    # An empty list leaves only its holder, perhaps with counts. Anything else there points to a wrong `items`.
    is_empty = all(isinstance(each, str) and (not each or each.isdecimal()) for each in _children(holder).values())
    return [] if is_empty or items == FEEDS.get(root) else paths.MISSING


def members(data: Data, path: str) -> Any:
    """The elements at `path` in a record, however few. MISSING if that is not where a list is."""
    found = paths.find(data, path)
    if found is not paths.MISSING:
        return paths.MISSING if found is None or _only_wraps(found) else _listed(found)
    holder = paths.find(data, path.rpartition(".")[0]) if "." in path else paths.MISSING
    return [] if isinstance(holder, str | dict) and not _children(holder) else paths.MISSING


def key_of(document: Data, row: Any) -> str:
    for name in _FEED_KEYS if next(iter(document)) in FEEDS else _KEYS:
        found = paths.child(row, name)
        text = found.get("#text") if isinstance(found, dict) else found
        if isinstance(text, str) and text:
            return text
    return ""


def with_lists(content: Any, id_path: list[str]) -> Any:
    """A search's reply, with a list wherever the path to the id has a number."""
    if not id_path or content is paths.MISSING:
        return content
    name, *rest = id_path
    if name.isdecimal():
        return [with_lists(each, rest) for each in _listed(content)]
    if isinstance(content, list):
        # Read as a miss, this would make a second copy.
        raise Broken(_("The search gave several rows. Put .0 after their name in found_id."))
    inner = paths.child(content, name)
    return content if inner is paths.MISSING else paths.replaced(content, name, with_lists(inner, rest))


def comparable(sent: Any, held: Any) -> Any:
    """`held`, with a list of one wherever a list was sent."""
    if isinstance(sent, list) and sent:
        return [comparable(sent[min(place, len(sent) - 1)], each) for place, each in enumerate(_listed(held))]
    if isinstance(sent, dict) and isinstance(held, dict) and not kept_files.is_file(sent):
        return {name: comparable(paths.child(sent, name), inner) for name, inner in held.items()}
    return held


def _listed(found: Any) -> list[Any]:
    if isinstance(found, list):
        return found
    return [] if found == "" else [found]


def _children(element: Any) -> Data:
    if not isinstance(element, dict):
        return {"#text": as_text(element)} if element else {}
    return {name: inner for name, inner in element.items() if not name.startswith("@")}


def _only_wraps(element: Any) -> bool:
    """Such as <orders> around each <order>. Taken for a row, it would make one record of the whole list."""
    if not isinstance(element, dict) or any(name in element for name in _KEYS):
        return False
    children = list(_children(element).values())
    return len(children) == 1 and isinstance(children[0], dict | list)
