"""HTTP headers, whose names are the same in any case."""

import base64
import re
from collections.abc import Mapping
from email.message import Message

from processors import charsets

NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def merged(*layers: Mapping[str, str]) -> dict[str, str]:
    """A later layer's header replaces an earlier one's."""
    by_lower_name = {name.lower(): (name, value) for layer in layers for name, value in layer.items()}
    return dict(by_lower_name.values())


def value_of(headers: Mapping[str, str], name: str) -> str:
    return next((value for each, value in headers.items() if each.lower() == name.lower()), "")


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def charset(content_type: str) -> str:
    """The charset label in a Content-Type, if it has one."""
    found = re.search(r""";\s*charset\s*=\s*["']?([^\s;,"']+)""", content_type, re.IGNORECASE)
    return found[1] if found else ""


def file_name(disposition: str) -> str:
    """The name in a Content-Disposition. Servers send it as UTF-8, and http.client reads that as Latin-1."""
    message = Message()
    text = disposition.encode("latin-1", "replace").decode("utf-8", "replace")
    # Where both are given, the plain name is only a stand-in for old clients.
    if "filename*" in text.lower():
        text = re.sub(r'(?i)\bfilename\s*=\s*("[^"]*"|[^;]*)', "", text)
    message["Content-Disposition"] = charsets.with_real_labels(text)
    return message.get_filename("")


def basic(user: str, password: str) -> str:
    """What follows `Basic` in an Authorization header."""
    return base64.b64encode(f"{user}:{password}".encode()).decode()
