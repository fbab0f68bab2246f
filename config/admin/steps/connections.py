from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path, reverse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django.views.decorators.http import require_POST

from config.admin.base.common import allowed, badge, link_to, when
from config.admin.base.edit_guard import EditGuard
from config.admin.base.editor import EditorAdmin, page_of, posted, section
from config.admin.steps.kind_settings import KindSettings, described
from config.funnel_file.forms import ConnectionForm
from funnels.models import Funnel, Processor
from processors import inline_secrets, registry
from processors.failures import Broken, Failure
from processors.forms import SettingsError
from processors.models import Connection
from processors.services.caution import Caution
from reliability.delivery import rate_limits
from scheduling.actions import editing

LIST = "admin:processors_connection_changelist"
NETWORK = ["timeout", "ca_certificate", "proxy", "proxy_username", "proxy_password", "forget_proxy_password"]


def states(connection: Connection) -> list[tuple[str, str]]:
    """All that holds now, worst first, each as a badge and in words."""
    now = timezone.now()
    found: list[tuple[str, str]] = []
    if connection.refused_since:
        words = format_html(_("Since {}. Records wait until this is mended."), when(connection.refused_since))
        found.append((badge(_("Credentials refused"), "bad"), words))
    paused = connection.paused_until is not None and connection.paused_until > now
    # A service that asks for a pause has answered.
    if connection.down_since and not paused:
        found.append((badge(_("Not answering"), "bad"), format_html(_("Since {}."), when(connection.down_since))))
    if paused:
        words = format_html(_("Until {}: the service said there were too many calls."), when(connection.paused_until))
        found.append((badge(_("Paused"), "warn"), words))
    elif (rate := rate_limits.rate(connection, now)) != connection.calls_per_second:
        slowed = _("Calls a second: %(rate)g. This doubles with each quiet minute.") % {"rate": rate}
        found.append((badge(_("Slowed"), "warn"), slowed))
    return found or [(badge(_("Working"), "good") if connection.last_ok_at else badge(_("Not used yet"), "idle"), "")]


def overview(connection: Connection) -> dict[str, Any]:
    steps = Processor.objects.present().filter(connection=connection)
    return {
        "panel": "admin/steps/connection_state.html",
        "states": states(connection),
        "last_success": when(connection.last_ok_at),
        "last_error": connection.last_error,
        "used_by": [link_to(funnel) for funnel in Funnel.objects.filter(pk__in=steps.values("funnel_id"))],
        "test_url": page_of(connection, "test"),
    }


@admin.register(Connection)
class ConnectionAdmin(EditorAdmin):
    list_display = ["name", "service", "state", "calls_per_second", "last_success"]
    search_fields = ["name"]

    @admin.display(description=gettext_lazy("kind"), ordering="kind")
    def service(self, connection: Connection) -> str:
        return str(getattr(registry.services().get(connection.kind), "title", connection.kind))

    @admin.display(description=gettext_lazy("state"))
    def state(self, connection: Connection) -> str:
        return states(connection)[0][0]

    @admin.display(description=gettext_lazy("last success"), ordering="last_ok_at")
    def last_success(self, connection: Connection) -> str:
        return when(connection.last_ok_at)

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(require_POST(self.test_view))
        return [path("<int:pk>/test/", view, name="processors_connection_test"), *super().get_urls()]

    def test_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        allowed(request, "processors.change_connection")
        connection = self.find(request, str(pk))
        try:
            said = connection.service().test()
            self.message_user(request, str(said), "warning" if isinstance(said, Caution) else "success")
        except Failure as failure:
            text = _("The test failed. %(kind)s: %(cause)s") % {"kind": failure.cls.label, "cause": failure.message}
            self.message_user(request, text, "error")
        except NotImplementedError:
            self.message_user(request, _("This kind of connection has no test."), "warning")
        return redirect(page_of(connection))

    def add_view(self, request: HttpRequest, form_url: str = "", extra_context: Any = None) -> HttpResponse:
        allowed(request, "processors.add_connection")
        if (kind := request.GET.get("kind", "")) in registry.services():
            return self.edit(request, Connection(kind=kind))
        groups = [(_("What does it connect to?"), described(registry.services()))]
        return self.page(request, "base/choose", _("Add a connection"), groups=groups)

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        try:
            return self.edit(request, self.find(request, object_id))
        except Broken as error:
            self.message_user(request, error.message, "error")
            return redirect(LIST)

    def edit(self, request: HttpRequest, connection: Connection) -> HttpResponse:
        may_save = self.may_save(request, connection)
        new = not connection.pk
        service = connection.service_class
        title = connection.name or _("Add a connection")
        guard = EditGuard(request, connection)
        form = ConnectionForm(posted(request), instance=connection)
        settings = KindSettings(connection, connection.config, posted(request))
        valid = all([form.is_valid(), settings.is_valid()]) and _secrets_may_stay(connection, settings)
        if valid and _save(connection, settings, guard):
            back = request.GET.get("next", "")
            target = back if back.startswith("/") and url_has_allowed_host_and_scheme(back, None) else reverse(LIST)
            return self.saved(request, connection, target, new=new)
        return self.form_page(
            request,
            title,
            [section(form, None), *_sections(settings.form, service.title)],
            intro=service.help,
            may_save=may_save,
            guard=guard,
            delete_url=not new and self.has_delete_permission(request) and page_of(connection, "delete"),
            **({} if new else overview(connection)),
        )


def _save(connection: Connection, settings: KindSettings, guard: EditGuard) -> bool:
    try:
        return guard.save(lambda: editing.save_connection(connection, settings.config))
    except SettingsError as error:
        settings.form.add_error(next(iter(error.place), None), error.message)
        return False


def _sections(form: forms.Form, title: Any) -> list[Any]:
    own = [name for name in form.fields if name not in NETWORK]
    return [section(form, title, own), section(form, _("Network"), NETWORK)]


def _secrets_may_stay(connection: Connection, settings: KindSettings) -> bool:
    """Otherwise whoever may edit a connection could read its secrets, by pointing it at their own server."""
    before, after = {**connection.settings_form.defaults(), **connection.config}, settings.config
    # Another key in the same address leads to the same server.
    hidden, _keys = inline_secrets.hide(connection.settings_form, after, {})
    if any((before.get(name) or "") != (hidden.get(name) or "") for name in connection.service_class.guarded_fields()):
        for name in settings.kept:
            settings.form.add_error(name, _("The address has changed, so enter this again."))
        stored = connection.inline_keys
        kept = [place for place in inline_secrets.places(connection.settings_form, after) if place.name in stored]
        for name in dict.fromkeys(place.setting for place in kept):
            settings.form.add_error(name, _("The address has changed, so write the key in place of <secret> again."))
    return not settings.form.errors
