"""What is loaded before any fork, so that all processes share the memory, and a new worker is fast from its start."""

import gc
import importlib

from django.conf import settings
from django.utils import translation

# The last two are for `validate`, which most events pass. Other libraries wait for the step that needs them.
MODULES = ["django_q.cluster", "scheduling.tasks", "phonenumbers", "email_validator"]


def preload() -> None:
    for name in MODULES:
        importlib.import_module(name)
    from processors import registry

    registry.kinds()
    registry.services()
    with translation.override(settings.LANGUAGE_CODE):
        pass
    # Or each full collection would walk all of that, and copy its pages.
    gc.freeze()
