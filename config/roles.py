"""The ready groups. Each role can do all that the one before it can."""

from typing import Any

from django.apps import AppConfig
from django.apps import apps as installed
from django.contrib.auth.management import create_permissions

OPERATE = "funnels.operate_funnel"
SEE_RECORDS = "funnels.view_record"
SEEN = [
    "funnels.funnel", "funnels.processor", "funnels.run", "funnels.record", "funnels.packet", "funnels.replay",
    "processors.connection", "processors.table", "processors.row", "processors.variable",
    "scheduling.schedule", "scheduling.slot",
    "reliability.queueentry", "reliability.idempotencykey", "reliability.dailyreport", "reliability.incident",
    "reliability.message",
]  # fmt: skip


def _rights(models: list[str], *verbs: str) -> list[str]:
    return [model.replace(".", f".{verb}_") for model in models for verb in verbs]


VIEWER = _rights(SEEN, "view")
OPERATOR = [
    *VIEWER,
    OPERATE,
    "reliability.add_idempotencykey",
    *_rights(["funnels.run", "reliability.queueentry", "reliability.idempotencykey", "reliability.incident"], "change"),
]
# What an import or a restore may do to a funnel.
REBUILD = ["funnels.change_funnel", *_rights(["funnels.processor", "scheduling.schedule"], "add", "change", "delete")]
# Importing or duplicating may also make a new one.
IMPORT = ["funnels.add_funnel", *REBUILD]
BUILDER = [
    *OPERATOR,
    *REBUILD,
    *_rights(["funnels.funnel"], "add", "delete"),
    *_rights(["processors.table", "processors.row", "processors.variable"], "add", "change", "delete"),
]
ADMINISTRATOR = [
    *BUILDER,
    *_rights(["processors.connection", "auth.user", "auth.group"], "view", "add", "change", "delete"),
]
ROLES = {"Viewer": VIEWER, "Operator": OPERATOR, "Builder": BUILDER, "Administrator": ADMINISTRATOR}


def update_groups(app_config: AppConfig, using: str, apps: Any = installed, **_: Any) -> None:
    """After a migration. It only adds, so whatever else a group was given stays."""
    if app_config != [each for each in installed.get_app_configs() if each.models_module][-1]:
        return
    try:
        groups, permissions = (apps.get_model("auth", name).objects.using(using) for name in ("Group", "Permission"))
    except LookupError:
        return
    # Django's own receiver comes after this one, so the last app has no permissions yet.
    create_permissions(app_config, verbosity=0, using=using, apps=apps)
    ids = {
        f"{app}.{code}": pk for app, code, pk in permissions.values_list("content_type__app_label", "codename", "pk")
    }
    for name, rights in ROLES.items():
        groups.get_or_create(name=name)[0].permissions.add(*(ids[right] for right in rights if right in ids))
