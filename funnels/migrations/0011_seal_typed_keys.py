from django.db import migrations

from funnels import sealing


def seal(apps, schema_editor):
    sealing.seal_stored(apps)


class Migration(migrations.Migration):
    dependencies = [
        ("funnels", "0010_keys_for_versions"),
        ("processors", "0005_variables"),
        # That one works out the ledger's hashes from paths as they were typed.
        ("reliability", "0003_fill_things"),
    ]

    operations = [migrations.RunPython(seal)]
