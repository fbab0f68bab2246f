from django.contrib.auth.models import User
from django.db import transaction

from config.funnel_file import exporting, importing, needs, parsing
from funnels.models import Funnel
from scheduling.actions import funnels as funnel_actions
from storage.text import dumps


def duplicate(funnel: Funnel, name: str, slug: str, user: User) -> Funnel:
    """The copy is paused: it has none of the original's keys, so it could send the same records again."""
    with transaction.atomic():
        document = {**exporting.document(funnel), "connections": {}, "name": name, "slug": slug}
        originals = {each.name: each for each in funnel.processors.present()}
        for section in document["processors"]:
            original = originals[section["name"]]
            secret_names = original.settings_form.secret_names()
            secrets = {name: value for name, value in original.secrets.items() if name in secret_names}
            if section["kind"] == "webhook":
                secrets.pop("token", None)
            section["config"] = {**section.get("config", {}), **secrets}
        keys = {(needs.PROCESSORS, name): each.inline_keys for name, each in originals.items()}
        copy = importing.import_document(parsing.parse(dumps(document).encode()), replace=False, keys=keys).funnel
        funnel_actions.pause(copy, user)
    return copy
