"""The rows in one reply to a call for a list, and its link to the next page."""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from django.utils.translation import gettext as _

from processors import paths, xml_data
from processors.contract import Arrival
from processors.failures import Broken
from processors.files import encodings, reader
from processors.files.base import MEGABYTE, Empty, Options, Unreadable
from processors.http import Reply, XmlReply
from processors.kinds.shared import http_calls, xml_replies
from processors.services.base import Service

# A feed has no pages, so it needs more room than other replies. It is held in memory whole while it is stored.
LARGEST_REPLY = 50 * MEGABYTE
_LINK = re.compile(r'<([^<>]*)>((?:[^<"]|"[^"]*")*)')
_RELATION = re.compile(r';\s*rel\s*=\s*(?:"([^"]*)"|([^\s;,]+))', re.IGNORECASE)


def from_json(reply: Reply, items: str, service: Service) -> list[Arrival]:
    """`items` is the path to the list. `service` keeps secrets out of the messages."""
    content = reply.json()
    if content is None:
        raise Broken(_("The reply is not JSON. %(reply)s") % {"reply": service.describe(reply)})
    rows = paths.find(content, items) if items else content
    if rows is None:
        return []
    if not isinstance(rows, list):
        raise _no_list(content, items, service)
    return [_arrival(row) for row in rows]


def from_xml(reply: XmlReply, items: str, service: Service) -> list[Arrival]:
    document = reply.document
    if document is None:
        raise Broken(_("The reply is not XML. %(reply)s") % {"reply": service.describe(reply)})
    rows = xml_replies.rows(document, items)
    if not isinstance(rows, list):
        raise _no_list(document, items, service)
    return [replace(_arrival(row), key=xml_replies.key_of(document, row), meta={**xml_data.MARK}) for row in rows]


def from_csv(reply: Reply, options: Options, service: Service) -> list[Arrival]:
    if not reply.body.strip():
        return []
    if reply.body.lstrip().startswith(b"<"):
        raise Broken(_("The reply is not CSV. %(reply)s") % {"reply": service.describe(reply)})
    options = replace(options, encoding=options.encoding or encodings.canonical(reply.charset))
    stream = io.BytesIO(reply.body)
    try:
        layout = reader.survey(stream, options)
        rows = [row for row, _cursor in reader.read(stream, "CSV", layout)]
    except Empty:
        return []
    except Unreadable as error:
        raise Broken(service.redact(str(error))) from None
    return [replace(_arrival(row.data), problem=row.problem) for row in rows]


def next_link(reply: Reply) -> str:
    """The address that the Link header gives for the next page, or nothing."""
    for address, parameters in _LINK.findall(reply.headers.get("Link", "")):
        relation = _RELATION.search(parameters)
        if relation and "next" in "".join(relation.groups("")).lower().split():
            return str(address)
    return ""


def _arrival(row: Any) -> Arrival:
    return Arrival(row, http_calls.id_of(row)) if isinstance(row, dict) else Arrival({"value": row})


def _no_list(content: Any, items: str, service: Service) -> Broken:
    problem = _("The reply has no list at “%(items)s”: correct the setting items. It holds: %(names)s.")
    # The lists come first, since they may lie deeper than the outline goes.
    names = ", ".join(list(dict.fromkeys([*_lists(content), *_outline(content)]))[:20])
    return Broken(service.redact(problem % {"items": items, "names": names}))


def _lists(content: Any, prefix: str = "") -> Iterator[str]:
    """The paths of the lists in a reply, but for those inside another list."""
    for name, inner in content.items() if isinstance(content, dict) else ():
        if isinstance(inner, list):
            yield f"{prefix}{name}"
        else:
            yield from _lists(inner, f"{prefix}{name}.")


def _outline(content: Any, prefix: str = "") -> list[str]:
    """The paths in a reply, for a person who looks for its list."""
    if not isinstance(content, dict) or prefix.count(".") > 2:
        return [prefix.rstrip(".") or _("no named fields")]
    return [path for name, inner in content.items() for path in _outline(inner, f"{prefix}{name}.")]
