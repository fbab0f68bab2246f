"""What a record's trace shows, and its packets do not hold."""

from typing import Any

from django.db import models
from django.db.models.signals import pre_delete, pre_save
from django.dispatch import receiver
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

from funnels.models import Processor, Record
from funnels.models.records import UNCHECKED
from processors.models import Variable
from storage.fields import JSONText


class Purpose(models.TextChoices):
    SEND = "send", pgettext_lazy("a call", "Send")
    FIND = "find", pgettext_lazy("a call", "Find")
    CREATE = "create", pgettext_lazy("a call", "Create")
    UPDATE = "update", pgettext_lazy("a call", "Update")
    READ = "read", pgettext_lazy("a call", "Read")


class Attempt(models.Model):
    """The calls that one try of a packet made. It goes when the record's packets go."""

    processor = models.ForeignKey(Processor, models.CASCADE, related_name="+", **UNCHECKED)
    record = models.ForeignKey(Record, models.DO_NOTHING, related_name="attempts", **UNCHECKED)
    packet_id = models.BigIntegerField()
    at = models.DateTimeField()
    # Each has those fields of `reliability.evidence.calls.Call` that are not empty.
    calls = JSONText()

    class Meta:
        indexes = [models.Index(fields=["record"], name="attempt_by_record")]
        default_permissions = ()
        verbose_name_plural = _("logged calls")

    def __str__(self) -> str:
        return f"{self.packet_id} {self.at}"


class PastValue(models.Model):
    """What one of the installation's values was before it changed, since a decision may have compared with it."""

    name = models.CharField(max_length=100)
    value = models.TextField(blank=True)
    until = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name


@receiver([pre_save, pre_delete], sender=Variable)
def _keep_past_value(instance: Variable, **_options: Any) -> None:
    for name, value in Variable.objects.filter(pk=instance.pk).values_list("name", "value"):
        PastValue.objects.create(name=name, value=value)
