"""Making the built-in tables that an imported funnel names."""

from django.utils.translation import gettext as _

from funnels.models import Funnel
from processors.kinds.shared.tables import TableField
from processors.models import Table


def make_missing(funnel: Funnel) -> list[str]:
    """Returns a warning for each new one that a step reads: a file brings no rows."""
    warnings = []
    for step in funnel.processors.present():
        fields = step.traits.form.base_fields
        names = [value for setting, value in step.config.items() if isinstance(fields.get(setting), TableField)]
        for name in names:
            _table, is_new = Table.objects.get_or_create(name=name)
            if is_new:
                warning = _("The table “%(table)s” is new and empty, and “%(step)s” reads it. Fill it under Tables.")
                warnings.append(warning % {"table": name, "step": step.name})
    return warnings
