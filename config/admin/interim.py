from django.contrib import admin

from funnels.models import Funnel
from processors.models import Connection

admin.site.register([Funnel, Connection])
