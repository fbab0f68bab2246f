"""Files as values. A record holds `{name, type, size, ref}`, and the content is stored once under that `ref`."""

import hashlib
import re
from dataclasses import dataclass
from typing import Any

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from processors.failures import Invalid
from processors.models import KeptFile
from processors.paths import Data
from processors.templates import as_text
from storage.text import storable

LARGEST = 25 * 1024 * 1024
UNKNOWN_TYPE = "application/octet-stream"
_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+", re.ASCII)
_REF = re.compile(r"[0-9a-f]{64}")


@dataclass(frozen=True)
class File:
    name: str
    type: str
    content: bytes


def keep(name: str, content_type: str, content: bytes) -> Data:
    """Store `content`, and return the value that stands for it."""
    name = plain_name(name)
    if len(content) > LARGEST:
        raise Invalid(_("The file “%(name)s” is over 25 MB.") % {"name": name})
    ref = hashlib.sha256(content).hexdigest()
    with transaction.atomic():
        if not KeptFile.objects.filter(ref=ref).update(kept_at=timezone.now()):
            KeptFile.objects.bulk_create([KeptFile(ref=ref, content=content)], ignore_conflicts=True)
    return {"name": name, "type": _plain_type(content_type), "size": len(content), "ref": ref}


def is_file(value: Any) -> bool:
    return isinstance(value, dict) and "name" in value and bool(_REF.fullmatch(str(value.get("ref"))))


def files_in(value: Any) -> list[Data]:
    """The files that `value` holds, however deep."""
    files, ahead = [], [value]
    while ahead:
        each = ahead.pop()
        if is_file(each):
            files.append(each)
        elif isinstance(each, dict | list):
            ahead += reversed(each.values() if isinstance(each, dict) else each)
    return files


def load(value: Any) -> File:
    """A value may have been posted or edited, so its name and type are made safe here too."""
    if not is_file(value):
        raise Invalid(_("“%(value)s” is not a kept file.") % {"value": as_text(value)[:80]})
    name = plain_name(as_text(value["name"]))
    content = KeptFile.objects.filter(ref=value["ref"]).values_list("content", flat=True).first()
    if content is None:
        raise _gone(name)
    return File(name, _plain_type(as_text(value.get("type"))), bytes(content))


def check(files: list[Data]) -> None:
    """Raise what `load` would for one that is gone, without reading any content."""
    if not files:
        return
    kept = set(KeptFile.objects.filter(ref__in={file["ref"] for file in files}).values_list("ref", flat=True))
    for file in files:
        if file["ref"] not in kept:
            raise _gone(plain_name(as_text(file["name"])))


def _gone(name: str) -> Invalid:
    return Invalid(_("The file “%(name)s” is no longer kept.") % {"name": name})


def plain_name(name: str) -> str:
    """With no folder and no line break, since it goes into headers and onto people's disks."""
    return " ".join(re.split(r"[/\\]", storable(name))[-1].split())[-200:] or "file"


def _plain_type(content_type: str) -> str:
    found = _TYPE.match(content_type.strip())
    return found[0].lower() if found else UNKNOWN_TYPE
