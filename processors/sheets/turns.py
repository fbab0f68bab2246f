"""One writer a sheet at a time, among all steps and workers, so that no repair undoes what another has just written."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from processors.failures import Postponed
from processors.models import Memo
from storage.text import digest

ASK_AGAIN = timedelta(seconds=5)


class Turn:
    """A lease, since a lock would have to be held across calls. A dead worker's runs out after `length`."""

    def __init__(self, sheet_id: str, length: timedelta) -> None:
        self.name, self.holder, self.length = digest("writer", sheet_id), uuid.uuid4().hex, length

    @contextmanager
    def taken(self) -> Iterator[None]:
        with transaction.atomic():
            Memo.objects.filter(digest=self.name, created_at__lte=timezone.now() - self.length).delete()
            Memo.objects.bulk_create([Memo(digest=self.name, value=self.holder)], ignore_conflicts=True)
        self.renew()
        try:
            yield
        finally:
            with transaction.atomic():
                Memo.objects.filter(digest=self.name, value=self.holder).delete()

    @transaction.atomic
    def renew(self) -> None:
        """Raises Postponed if the turn is another's."""
        if not Memo.objects.filter(digest=self.name, value=self.holder).update(created_at=timezone.now()):
            raise Postponed(timezone.now() + ASK_AGAIN)
