import gc
from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.core import checks
from django.db.models.signals import post_migrate
from django.utils.translation import gettext_lazy as _


def _schedule_tick(**options: Any) -> None:
    from django.db import connection

    from scheduling import tasks

    if "django_q_schedule" in connection.introspection.table_names():
        tasks.schedule_tick()


def _refuse_pool(**options: Any) -> list[checks.Error]:
    if not settings.DATABASES["default"].get("OPTIONS", {}).get("pool"):
        return []
    problem = _("The database's `pool` option is on. Workers would share its sockets, and get each other's rows.")
    return [checks.Error(str(problem), hint=str(_("Take `pool` out of DATABASE_URL.")), id="scheduling.E001")]


class SchedulingConfig(AppConfig):
    name = "scheduling"
    verbose_name = _("Scheduling")

    def ready(self) -> None:
        # A batch makes thousands of short-lived objects, and by default every 700 start a collection.
        gc.set_threshold(50_000)
        post_migrate.connect(_schedule_tick, sender=self)
        checks.register(_refuse_pool)
