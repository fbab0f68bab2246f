from typing import Any

from django.apps import AppConfig
from django.db.models.signals import post_migrate
from django.utils.translation import gettext_lazy as _


def _schedule_tick(**options: Any) -> None:
    from django.db import connection

    from scheduling import tasks

    if "django_q_schedule" in connection.introspection.table_names():
        tasks.schedule_tick()


class SchedulingConfig(AppConfig):
    name = "scheduling"
    verbose_name = _("Scheduling")

    def ready(self) -> None:
        post_migrate.connect(_schedule_tick, sender=self)
