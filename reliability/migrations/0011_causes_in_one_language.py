from django.db import migrations

from reliability import causes


def regroup(apps, schema_editor):
    """Entries that wait in the queue must share their groups with those that come later."""
    waiting = apps.get_model("reliability", "QueueEntry").objects.filter(status="open")
    for pk, error, cause in list(waiting.values_list("pk", "error", "cause")):
        if causes.of(error) != cause:
            waiting.filter(pk=pk).update(cause=causes.of(error))


class Migration(migrations.Migration):
    dependencies = [("reliability", "0010_fill_evidence")]

    operations = [migrations.RunPython(regroup, migrations.RunPython.noop)]
