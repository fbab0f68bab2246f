from django.db import migrations, models

import processors.models


class Migration(migrations.Migration):
    dependencies = [("processors", "0005_variables")]

    operations = [
        migrations.AlterField(
            model_name="table",
            name="name",
            field=models.CharField(
                max_length=100, unique=True, validators=[processors.models.validate_table_name], verbose_name="name"
            ),
        )
    ]
