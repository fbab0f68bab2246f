"""Brings the catalogues into line with the code, and compiles them: `make translations`.

Babel does the work, so gettext need not be installed.
"""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import django
from babel.messages import Catalog, mofile, pofile
from babel.messages.extract import DEFAULT_KEYWORDS, extract
from django.utils.translation import templatize

ROOT = Path(__file__).resolve().parent.parent
LANGUAGE = "ru"
# Each package's catalogue, with the folders that it covers.
PACKAGES = {
    "processors": ["storage", "processors"],  # storage is no app, so Django would not read a catalogue there
    "funnels": ["funnels"],
    "reliability": ["reliability"],
    "scheduling": ["scheduling"],
    "config": ["config", "templates"],
}
KEYWORDS: Any = {
    **DEFAULT_KEYWORDS,
    **{f"{name}_lazy": DEFAULT_KEYWORDS[name] for name in ("gettext", "ngettext", "pgettext", "npgettext")},
    "gettext_noop": None,
}
# A message's id, or its singular and plural, and its context.
Message = tuple[Any, str | None]


def path_of(package: str, suffix: str = "po") -> Path:
    return ROOT / package / "locale" / LANGUAGE / "LC_MESSAGES" / f"django.{suffix}"


def messages_in(path: Path) -> Iterator[Message]:
    source = path.read_text()
    if path.suffix != ".py":
        # What is left of the markup is indented at random, which Python's tokenizer would refuse.
        source = "\n".join(line.lstrip() for line in templatize(source).splitlines())
    for _line, message, _comments, context in extract("python", io.BytesIO(source.encode()), KEYWORDS):
        yield message, context


def wanted() -> dict[str, list[Message]]:
    """Each message once, in the lowest package that uses it: Django merges the catalogues."""
    owners: dict[Message, str] = {}
    for package, folders in PACKAGES.items():
        for path in sorted(path for folder in folders for path in (ROOT / folder).rglob("*")):
            if path.suffix in (".py", ".html", ".txt") and not {"migrations", "static", "demo"} & set(path.parts):
                for message in messages_in(path):
                    owners.setdefault(message, package)
    return {package: [message for message, owner in owners.items() if owner == package] for package in PACKAGES}


def read(package: str) -> Catalog:
    if not path_of(package).exists():
        return Catalog(LANGUAGE)
    with path_of(package).open("rb") as stream:
        return pofile.read_po(stream, LANGUAGE)


def write(package: str, catalog: Catalog) -> None:
    path_of(package).parent.mkdir(parents=True, exist_ok=True)
    with path_of(package).open("wb") as stream:
        pofile.write_po(stream, catalog, width=120, no_location=True)
    with path_of(package, "mo").open("wb") as stream:
        mofile.write_mo(stream, catalog)


def update() -> None:
    stored = {package: read(package) for package in PACKAGES}
    known = {(each.id, each.context): each.string for catalog in stored.values() for each in catalog if each.id}
    for package, messages in wanted().items():
        dates: Any = dict.fromkeys(["creation_date", "revision_date"], stored[package].creation_date)
        catalog = Catalog(
            LANGUAGE, header_comment="# Russian, translated by a model.", project="Sluice", version="", fuzzy=False,
            msgid_bugs_address=" ", last_translator=" ", language_team=" ", **dates,
        )  # fmt: skip
        for message, context in messages:
            catalog.add(message, known.get((message, context)), context=context)
        write(package, catalog)


if __name__ == "__main__":
    django.setup()
    update()
