"""What is loaded before any fork, so that all processes share the memory, and a new worker is fast from its start."""

import gc
import importlib

from django.conf import settings
from django.utils import translation

MODULES = [
    "django_q.cluster",
    "scheduling.tasks",
    # Django and Python load these on the first query, the first use of the cache, and the first call.
    "django.db.models.sql.compiler",
    "django.core.cache.backends.locmem",
    "encodings.idna",
    # For `validate`, which most events pass. Other libraries wait for the step that needs them.
    "phonenumbers",
    "email_validator",
]


def preload() -> None:
    # Imported late: a cluster that is not forked reads this module before the models are loaded.
    from processors import registry, templates

    for name in MODULES:
        importlib.import_module(name)
    registry.kinds()
    registry.services()
    # The first template compiles Liquid's own patterns, and the first use of a language reads its catalogues.
    templates.template("{{ name | strip }}")
    translation.activate(settings.LANGUAGE_CODE)
    translation.deactivate()
    # Or each full collection would walk all of that, and copy its pages.
    gc.freeze()
