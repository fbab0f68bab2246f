"""Keys for mails whose sender gives them all one Message-ID."""

import hashlib
from collections.abc import Sequence

from processors.kept_files import File
from processors.net.received_mail import Letter
from storage.text import digest


class MailKeys:
    """The first mail with an id has that id as its key. Another would pass for its revision, and replace it.

    `stored` is what `as_stored` gave. Keys are stored too, so the way in which they are made must not change.
    """

    def __init__(self, stored: Sequence[str]) -> None:
        # By the hash of an id, the fingerprint of its first mail. The id that was used last comes last.
        self._first = dict(each.split(":") for each in stored)

    def key_for(self, letter: Letter, files: Sequence[File]) -> str:
        id_hash = digest(letter.key)[:10]
        fingerprint = digest(letter.mark, *(hashlib.sha256(file.content).hexdigest() for file in files))[:10]
        first = self._first.pop(id_hash, fingerprint)
        self._first[id_hash] = first
        return letter.key if first == fingerprint else f"{letter.key}~{fingerprint}"

    def as_stored(self, most: int) -> list[str]:
        """A list, since PostgreSQL does not keep the order of an object's fields."""
        return [f"{id_hash}:{fingerprint}" for id_hash, fingerprint in self._first.items()][-most:]
