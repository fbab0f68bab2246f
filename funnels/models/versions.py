from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from funnels.models.graph import Funnel
from processors import secrets
from processors.failures import Broken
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
    # Encrypted: what each `<secret>` in the document stood for. One may be the id of a list as well as a key.
    sealed_keys = models.TextField(blank=True, editable=False)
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

    @property
    def keys(self) -> dict[str, str]:
        """By `key_name`. Nothing, if the encryption key is lost."""
        try:
            return secrets.unseal(self.sealed_keys)
        except Broken:
            return {}

    def keys_of(self, processor_id: int) -> dict[str, str]:
        start = self.key_name(processor_id, "")
        return {name.removeprefix(start): key for name, key in self.keys.items() if name.startswith(start)}

    @staticmethod
    def key_name(processor_id: int, place: str) -> str:
        return f"{processor_id} {place}"
