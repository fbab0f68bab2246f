import django.db.models.deletion
import django.utils.timezone
import storage.fields
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('funnels', '0009_business_calendar'),
        ('reliability', '0008_slack_alerts'),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name='Attempt',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('packet_id', models.BigIntegerField()),
                ('at', models.DateTimeField()),
                ('calls', storage.fields.JSONText()),
            ],
            options={
                'verbose_name_plural': 'logged calls',
                'default_permissions': (),
            },
        ),
        migrations.CreateModel(
            name='PastValue',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('name', models.CharField(max_length=100)),
                ('value', models.TextField(blank=True)),
                ('until', models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                'default_permissions': (),
            },
        ),
        migrations.AddField(
            model_name='action',
            name='changes',
            field=storage.fields.JSONText(null=True),
        ),
        migrations.AddField(
            model_name='action',
            name='last_packet_id',
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name='action',
            name='packets',
            field=storage.fields.JSONText(null=True),
        ),
        migrations.AddField(
            model_name='action',
            name='who',
            field=models.CharField(blank=True, db_default='', max_length=150),
        ),
        migrations.AlterField(
            model_name='action',
            name='verb',
            field=models.CharField(choices=[('correct', 'Corrected'), ('reprocess', 'Reprocessed'), ('confirm', 'Confirmed that it arrived'), ('accept', "Kept the receiver's version"), ('dismiss', 'Dismissed'), ('add_key', 'Added an idempotency key'), ('release_key', 'Released an idempotency key'), ('approve', 'Approved'), ('send_now', 'Sent now'), ('cancel', 'Cancelled'), ('pause', 'Paused'), ('resume', 'Resumed'), ('replay', 'Replayed'), ('run', 'Released by running the step'), ('run_whole', 'Released by running the whole funnel')], max_length=12, verbose_name='what'),
        ),
        migrations.AddIndex(
            model_name='action',
            index=models.Index(condition=models.Q(('last_packet_id__isnull', False)), fields=['funnel', 'last_packet_id'], name='action_by_packet'),
        ),
        migrations.AddIndex(
            model_name='action',
            index=models.Index(condition=models.Q(('changes__isnull', False)), fields=['entry'], name='correction_by_entry'),
        ),
        migrations.AddField(
            model_name='attempt',
            name='processor',
            field=models.ForeignKey(db_constraint=False, db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='+', to='funnels.processor'),
        ),
        migrations.AddField(
            model_name='attempt',
            name='record',
            field=models.ForeignKey(db_constraint=False, db_index=False, on_delete=django.db.models.deletion.DO_NOTHING, related_name='attempts', to='funnels.record'),
        ),
        migrations.AddIndex(
            model_name='attempt',
            index=models.Index(fields=['record'], name='attempt_by_record'),
        ),
    ]
