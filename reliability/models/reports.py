from django.db import models
from django.utils.translation import gettext_lazy as _

from funnels.models import Funnel
from storage.fields import JSONText


class DailyReport(models.Model):
    """A funnel's reconciliation for one local day of arrival, as last worked out."""

    funnel = models.ForeignKey(Funnel, models.CASCADE, related_name="reports", db_index=False, verbose_name=_("funnel"))
    day = models.DateField(_("day"))
    counts = JSONText(default=dict)
    amounts = JSONText(default=dict)
    destinations = JSONText(default=list)
    problems = JSONText(default=list)
    balanced = models.BooleanField(_("balanced"), default=True)
    # Nothing of the day is in flight, queued or lost, so it need not be checked again.
    final = models.BooleanField(_("final"), default=False)
    # Retention has emptied all of the day's records.
    pruned = models.BooleanField(default=False)
    checked_at = models.DateTimeField(_("checked"))

    class Meta:
        constraints = [models.UniqueConstraint(fields=["funnel", "day"], name="one_report_a_day")]
        verbose_name = _("reconciliation")
        verbose_name_plural = _("reconciliation")

    def __str__(self) -> str:
        return f"{self.funnel} {self.day}"
