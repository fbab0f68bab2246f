from django.contrib import admin

from funnels.models import Packet, Run
from reliability.models import DailyReport, Incident, QueueEntry

admin.site.register([Packet, Run, DailyReport, Incident, QueueEntry])
