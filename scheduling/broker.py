"""django-q2's database broker, made to serve the supervisor's canary too."""

import os
import time
from typing import Any

from django.db import transaction
from django.utils import timezone
from django_q.brokers.orm import ORM
from django_q.conf import Conf
from django_q.models import OrmQ

# Each supervised cluster also has a queue of its own, so that a canary tests that cluster and no other.
OWN_QUEUE_VARIABLE = "SLUICE_OWN_QUEUE"


class Broker(ORM):
    def dequeue(self) -> list[tuple[int, str]]:
        queues = [self.list_key, os.environ.get(OWN_QUEUE_VARIABLE, self.list_key)]
        waiting = self.get_connection().filter(key__in=queues, lock__lte=timezone.now())
        for task in waiting.order_by("id")[:1]:
            with transaction.atomic():
                taken = OrmQ.objects.filter(pk=task.pk, lock=task.lock).update(lock=self.timeout(task))
            return [(task.pk, task.payload)] if taken else []
        time.sleep(Conf.POLL)
        return []

    def delete(self, task_id: Any) -> None:
        tasks = self.get_connection().filter(pk=task_id)
        with transaction.atomic():
            tasks.delete()
