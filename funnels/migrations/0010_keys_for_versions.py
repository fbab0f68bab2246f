from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("funnels", "0009_business_calendar")]

    operations = [
        migrations.AddField(
            model_name="version", name="sealed_keys", field=models.TextField(blank=True, editable=False)
        )
    ]
