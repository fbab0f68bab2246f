"""Keeping each change to a funnel as a version, wherever it was made, and going back to one."""

from contextvars import ContextVar
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models.signals import post_delete
from django.dispatch import receiver
from django.http import HttpRequest, HttpResponse

from config.funnel_file import exporting, importing, parsing
from config.web.proxies import Handler
from funnels.models import Funnel, Version
from processors import inline_secrets, registry, secrets
from processors.models import Connection
from scheduling.models import Schedule
from scheduling.signals import funnel_edited
from storage.locks import Lock, locked
from storage.text import dumps

_request: ContextVar[HttpRequest | None] = ContextVar("request", default=None)


def middleware(get_response: Handler) -> Handler:
    """Lets a version name its author."""

    def handle(request: HttpRequest) -> HttpResponse:
        token = _request.set(request)
        try:
            return get_response(request)
        finally:
            _request.reset(token)

    return handle


@receiver(funnel_edited)
def _edited(funnel_id: int, **_: Any) -> None:
    # At the commit, so that an import of many parts is one version, and an edit that is rolled back is none.
    transaction.on_commit(partial(keep, funnel_id))


@receiver(post_delete, sender=Schedule)
def _schedule_deleted(instance: Schedule, **_: Any) -> None:
    _edited(instance.funnel_id)


def keep(funnel_id: int, restored_from: int | None = None) -> None:
    """Store the funnel as it is now, unless that is its latest version."""
    with locked(Lock.FUNNEL, funnel_id):
        if not (funnel := Funnel.objects.filter(pk=funnel_id).first()):
            return
        document, latest = exporting.document(funnel), funnel.versions.first()
        connections = Connection.objects.filter(name__in=list(document.pop("connections", {})))
        steps = funnel.processors.present()
        processor_ids = {step.name: step.pk for step in steps}
        keys = {Version.key_name(step.pk, place): key for step in steps for place, key in step.inline_keys.items()}
        state = dumps(document), processor_ids, keys
        if latest and (dumps(latest.document), latest.processor_ids, latest.keys) == state:
            return
        request = _request.get()
        funnel.versions.create(
            number=latest.number + 1 if latest else 1,
            document=document,
            processor_ids=processor_ids,
            connection_ids=dict(connections.values_list("name", "pk")),
            sealed_keys=secrets.seal(keys),
            author=request.user.get_username() if request else "",
            restored_from=restored_from,
        )


def restore(version: Version, *, force: bool = False) -> importing.Imported:
    """Raises SettingsError, or NeedsConfirmation if keys would be dropped, and then changes nothing."""
    document = parsing.parse(dumps(version.document).encode())
    names = dict(Connection.objects.values_list("pk", "name"))
    for step in document["processors"]:
        keys = version.keys_of(version.processor_ids[step["name"]])
        if keys and step["kind"] in registry.kinds():
            step["config"] = inline_secrets.reveal(registry.kind(step["kind"]).form, step["config"], keys)
        config = step.get("config", {})
        if name := names.get(version.connection_ids.get(config.get("connection"))):
            config["connection"] = name
    with locked(Lock.FUNNEL, version.funnel_id):
        imported = importing.import_document(document, force=force, restoring=version)
        keep(version.funnel_id, restored_from=version.number)
    return imported
