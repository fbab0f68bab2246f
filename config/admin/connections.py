from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from config.admin.common import allowed, badge, when
from config.admin.editor import EditorAdmin, page_of, posted, section
from config.admin.kind_settings import KindSettings, described
from config.forms import ConnectionForm
from processors import registry
from processors.failures import Broken
from processors.models import Connection
from scheduling import editing

LIST = "admin:processors_connection_changelist"


@admin.register(Connection)
class ConnectionAdmin(EditorAdmin):
    list_display = ["name", "service", "state", "calls_per_second", "last_success"]
    search_fields = ["name"]

    @admin.display(description=gettext_lazy("kind"), ordering="kind")
    def service(self, connection: Connection) -> str:
        return str(getattr(registry.services().get(connection.kind), "title", connection.kind))

    @admin.display(description=gettext_lazy("state"))
    def state(self, connection: Connection) -> str:
        if connection.refused_since:
            return badge(_("Credentials refused"), "bad")
        if connection.down_since:
            return badge(_("Not answering"), "bad")
        if connection.paused_until and connection.paused_until > timezone.now():
            return badge(_("Rate limited"), "warn")
        return badge(_("Working"), "good") if connection.last_ok_at else badge(_("Not used yet"), "idle")

    @admin.display(description=gettext_lazy("last success"), ordering="last_ok_at")
    def last_success(self, connection: Connection) -> str:
        return when(connection.last_ok_at)

    def add_view(self, request: HttpRequest, form_url: str = "", extra_context: Any = None) -> HttpResponse:
        allowed(request, "processors.add_connection")
        if (kind := request.GET.get("kind", "")) in registry.services():
            return self.edit(request, Connection(kind=kind))
        groups = [(_("What does it connect to?"), described(registry.services()))]
        return self.page(request, "choose", _("Add a connection"), groups=groups)

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        try:
            return self.edit(request, self.find(request, object_id))
        except Broken as error:
            self.message_user(request, error.message, "error")
            return redirect(LIST)

    def edit(self, request: HttpRequest, connection: Connection) -> HttpResponse:
        may_save, new, service = self.may_save(request, connection), not connection.pk, connection.service_class
        title = connection.name or _("Add a connection")
        form = ConnectionForm(posted(request), instance=connection)
        settings = KindSettings(connection, connection.config, posted(request))
        if all([form.is_valid(), settings.is_valid()]) and _secrets_may_stay(connection, settings):
            editing.save_connection(connection, settings.config)
            return self.saved(request, connection, reverse(LIST), new=new)
        return self.form_page(
            request,
            title,
            [section(form, None), section(settings.form, service.title)],
            intro=service.help,
            may_save=may_save,
            delete_url=not new and self.has_delete_permission(request) and page_of(connection, "delete"),
        )


def _secrets_may_stay(connection: Connection, settings: KindSettings) -> bool:
    """Otherwise whoever may edit a connection could read its secrets, by pointing it at their own server."""
    before, after = {**connection.settings_form.defaults(), **connection.config}, settings.config
    if any((before.get(name) or "") != (after.get(name) or "") for name in connection.service_class.address_fields):
        for name in settings.kept:
            settings.form.add_error(name, _("The address has changed, so enter this again."))
    return not settings.form.errors
