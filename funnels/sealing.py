"""Sealing the keys that an earlier release stored in the open, in addresses and headers.

A migration does it. If the encryption key is not at hand then, it is done once that is: by `restore`, `rotate_keys`
or the next `serve`. Until then the settings work as they are.
"""

from typing import Any

from django.apps import apps as installed
from django.apps.registry import Apps
from django.db import transaction

from funnels.models import Version
from processors import inline_secrets, keyring, registry, secrets
from processors.failures import Broken
from processors.inline_secrets import Keys


def seal_stored(apps: Apps = installed) -> None:
    """`apps` may be a migration's, so this names each column that it reads."""
    try:
        # Under a wrong key, what is sealed now would be lost when the right one is put back.
        keyring.verify(apps)
    except Broken:
        return
    steps, connections = apps.get_model("funnels", "Processor"), apps.get_model("processors", "Connection")
    with transaction.atomic():
        _hide_in_versions(apps)
        _seal_rows(apps, connections.objects.all(), registry.services(), removed=False)
        _seal_rows(apps, steps.objects.exclude(removed_at=None), registry.kinds(), removed=True)
        _seal_rows(apps, steps.objects.filter(removed_at=None), registry.kinds(), removed=False)


def _seal_rows(apps: Apps, rows: Any, kinds: Any, *, removed: bool) -> None:
    for pk, kind, config, sealed in list(rows.values_list("pk", "kind", "config", "sealed_secrets")):
        if kind not in kinds or not inline_secrets.hide(kinds[kind].form, config, {})[1]:
            continue
        try:
            stored = secrets.unseal(sealed)
        except Broken:
            # Its secrets were given up on. Entering them again seals these too.
            continue
        hidden, keys = inline_secrets.hide(kinds[kind].form, config, stored)
        resealed = "" if removed else _seal(apps, stored | keys)
        # Not over an edit that someone has made meanwhile.
        rows.filter(pk=pk, sealed_secrets=sealed).update(config=hidden, sealed_secrets=resealed)


def _hide_in_versions(apps: Apps) -> None:
    versions, kinds = apps.get_model("funnels", "Version").objects, registry.kinds()
    changed = {}
    for pk, document, ids in versions.filter(sealed_keys="").values_list("pk", "document", "processor_ids").iterator():
        found: Keys = {}
        for step in document["processors"]:
            if step["kind"] not in kinds:
                continue
            hidden, keys = inline_secrets.hide(kinds[step["kind"]].form, step.get("config", {}), {})
            if keys:
                step["config"] = hidden
                found |= {Version.key_name(ids[step["name"]], place): key for place, key in keys.items()}
        if found:
            changed[pk] = document, found
    for pk, (document, found) in changed.items():
        versions.filter(pk=pk).update(document=document, sealed_keys=_seal(apps, found))


def _seal(apps: Apps, values: Keys) -> str:
    keyring.make_first(apps)
    return secrets.seal(values)
