"""What a source and an upsert must tell the engine to be one direction of a two-way sync.

Each `config` here has its defaults, and no secret settings. Keys in addresses and headers are as typed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

from processors import paths
from processors.contract import PollingSource, Receipt, Upsert
from processors.paths import Data
from processors.templates import templates_in


@dataclass(frozen=True)
class ListAddress:
    """Where a list is, within one connection."""

    path: str
    # Parameters and headers with a fixed value, any of which may pick the list or the account.
    choices: Mapping[str, str]

    @classmethod
    def of(cls, path: str, headers: Mapping[str, str]) -> "ListAddress":
        place, _mark, query = path.partition("?")
        pairs = [*parse_qsl(query), *((name.lower(), value) for name, value in headers.items())]
        return cls(place.strip("/"), {name: value for name, value in pairs if "{" not in value and name != "limit"})

    def is_among(self, addresses: Sequence["ListAddress"]) -> bool:
        """One of them has its path, and none with that path makes another choice."""
        same = [each for each in addresses if each.path == self.path]
        pairs = [pair for each in same for pair in each.choices.items()]
        return bool(same) and all(self.choices.get(name, value) == value for name, value in pairs)


@dataclass(slots=True)
class Written(Receipt):
    # The record as the receiver now holds it, if its reply says so. Only hashes of it are stored.
    held: Data | None = None


class SyncSource(PollingSource):
    @classmethod
    def list_address(cls, config: dict[str, Any]) -> ListAddress:
        raise NotImplementedError

    @classmethod
    def stamp_field(cls, config: dict[str, Any]) -> str:
        """The path of a field that the service changes on every write, if the settings name one."""
        return ""


class SyncUpsert(Upsert):
    """Its `create` and `update` give `Written`."""

    @classmethod
    def list_addresses(cls, config: dict[str, Any]) -> list[ListAddress]:
        """Each address at which the list that it writes to may be read."""
        raise NotImplementedError

    @classmethod
    def key_field(cls, config: dict[str, Any]) -> str:
        """The field in which a row of that list holds the key, or nothing if that is not known."""
        return ""

    @classmethod
    def key_and_id(cls, config: dict[str, Any], row: Data) -> tuple[str, str]:
        """For a row of that list: the key under which it was written, and the receiver's id. Either may be empty."""
        raise NotImplementedError

    @classmethod
    def fields_read(cls, config: dict[str, Any]) -> set[str]:
        """The folded names of the record's fields on which its write depends, or EVERY_FIELD among them."""
        raise NotImplementedError


def fields_in_templates(shape: Any) -> set[str]:
    return {name for each in templates_in(shape) for name in each.fields}


def fields_named(config: dict[str, Any]) -> set[str]:
    """For a kind with `reads_named_fields`. Any word in its settings may be a field's name, so there are extras."""
    words = [word for path, value in paths.leaves(config) for word in (*path[1:], value) if isinstance(word, str)]
    return fields_in_templates(config) | {paths.fold(name) for word in words for name in (word, word.split(".")[0])}
