from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from funnels.models.graph import Funnel
from storage.fields import JSONText


class Version(models.Model):
    """A funnel as it was after one change."""

    funnel = models.ForeignKey(Funnel, models.CASCADE, related_name="versions")
    number = models.PositiveIntegerField()
    # Its funnel file, without the connections, which are shared.
    document = JSONText()
    # Ids by the names in the document, so that a restore can follow renames.
    processor_ids = JSONText(default=dict)
    connection_ids = JSONText(default=dict)
    # A name, so that it outlives the account. Empty for a change made by a command.
    author = models.CharField(max_length=150, blank=True)
    restored_from = models.PositiveIntegerField(null=True)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["-number"]
        verbose_name = _("version")
        verbose_name_plural = _("versions")
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["funnel", "number"], name="version_number_once")]

    def __str__(self) -> str:
        return f"{self.funnel} #{self.number}"
