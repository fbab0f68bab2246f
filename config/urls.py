from django.contrib import admin
from django.urls import include, path, re_path
from django.views.generic import RedirectView

from config.web import errors, hooks, monitoring

urlpatterns = [
    path("", RedirectView.as_view(pattern_name="admin:index")),
    path("admin/", include("config.admin.people.passwords")),
    path("admin/", admin.site.urls),
    re_path(r"^health/?$", monitoring.health, name="health"),
    re_path(r"^metrics/?$", monitoring.metrics, name="metrics"),
    re_path(hooks.ROUTE.pattern, hooks.hook, name="hook"),
]
handler400 = errors.bad_request
handler403 = errors.forbidden
handler404 = errors.not_found
handler500 = errors.fault
