"""Emptying the database between tests. Django's `flush` takes longer than most tests do."""

from django.apps import apps
from django.contrib.auth.models import Group, Permission
from django.contrib.contenttypes.models import ContentType
from django.db import connection, transaction
from django.test import TransactionTestCase
from django.utils import timezone
from django_q.models import Schedule

# What `migrate` fills.
STOCK = [ContentType, Permission, Group, Group.permissions.through]
flush = TransactionTestCase._fixture_teardown
_fresh = []


def _stock():
    return [list(model.objects.order_by("pk").values_list()) for model in STOCK]


def empty(case):
    if _fresh != _stock() or Schedule.objects.count() != 1:
        flush(case)
        _fresh[:] = _stock()
        return
    with transaction.atomic(), connection.cursor() as cursor:
        models = set(apps.get_models(include_auto_created=True)) - {*STOCK, Schedule}
        statements = [f'DELETE FROM "{model._meta.db_table}"' for model in models]
        # PostgreSQL takes them in one round trip.
        for statement in ["; ".join(statements)] if connection.vendor == "postgresql" else statements:
            cursor.execute(statement)
        Schedule.objects.update(next_run=timezone.now())
