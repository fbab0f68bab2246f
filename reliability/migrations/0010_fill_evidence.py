from django.conf import settings
from django.db import migrations
from django.db.models import OuterRef, Subquery


def fill(apps, schema_editor):
    actions = apps.get_model("reliability", "Action").objects
    users = apps.get_model(settings.AUTH_USER_MODEL).objects
    actions.exclude(user=None).update(who=Subquery(users.filter(pk=OuterRef("user_id")).values("username")))

    # An entry has only the sum of its corrections, so that goes to the last of them.
    for entry in apps.get_model("reliability", "QueueEntry").objects.exclude(corrected=None).iterator(100):
        before, after = entry.data or {}, entry.corrected
        names = [name for name in before | after if before.get(name) != after.get(name)]
        last = actions.filter(entry=entry, verb="correct").order_by("id").last()
        if last:
            actions.filter(pk=last.pk).update(changes={name: [before.get(name), after.get(name)] for name in names})


class Migration(migrations.Migration):
    dependencies = [("reliability", "0009_evidence")]

    operations = [migrations.RunPython(fill, migrations.RunPython.noop)]
