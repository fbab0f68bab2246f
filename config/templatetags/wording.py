"""Django puts a model's name into its stock phrases as it is, which is wrong in a language with cases."""

from typing import Any

from django import template
from django.utils.translation import gettext_lazy as _
from django.utils.translation import gettext_noop

register = template.Library()

ADDING = {
    "connection": _("Add a connection"),
    "funnel": _("Add a funnel"),
    "group": _("Add a group"),
    "idempotencykey": _("Add an idempotency key"),
    "schedule": _("Add a schedule"),
    "table": _("Add a table"),
    "user": _("Add a user"),
}
# Django's own messages. Our catalogue words them so that they suit a name of any gender.
REWORDED = [
    gettext_noop("The {name} “{obj}” was added successfully."),
    gettext_noop("The {name} “{obj}” was added successfully. You may add another {name} below."),
    gettext_noop("The {name} “{obj}” was changed successfully."),
    gettext_noop("The {name} “{obj}” was changed successfully. You may add another {name} below."),
    gettext_noop("The {name} “{obj}” was changed successfully. You may edit it again below."),
    gettext_noop("The %(name)s “%(obj)s” was deleted successfully."),
    gettext_noop("Successfully deleted %(count)d %(items)s."),
    gettext_noop("Delete selected %(verbose_name_plural)s"),
    gettext_noop("Cannot delete %(name)s"),
    gettext_noop("Add another %(verbose_name)s"),
    gettext_noop(
        'Are you sure you want to delete the %(object_name)s "%(escaped_object)s"? '
        "All of the following related items will be deleted:"
    ),
    gettext_noop(
        "Deleting the %(object_name)s '%(escaped_object)s' would require deleting the following protected "
        "related objects:"
    ),
]


@register.filter
def adding(opts: Any) -> str:
    return str(ADDING.get(opts.model_name, _("Add")))
