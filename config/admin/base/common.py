"""What the admin's pages share."""

from datetime import datetime, tzinfo
from typing import Any, Literal

from django.contrib import admin
from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString

Tone = Literal["good", "warn", "bad", "busy", "idle"]


def badge(text: object, tone: Tone) -> SafeString:
    return format_html('<span class="badge badge-{}">{}</span>', tone, text)


def when(moment: datetime | None, tz: tzinfo | None = None) -> str:
    """A time with its zone."""
    if moment is None:
        return "-"
    local = moment.astimezone(tz or timezone.get_default_timezone())
    return format_html('<time datetime="{}">{}</time>', local.isoformat(), f"{local:%Y-%m-%d %H:%M:%S %Z}")


def link_to(thing: Any, text: object = None) -> SafeString:
    """A link to a model instance's page."""
    page = reverse(f"admin:{thing._meta.app_label}_{thing._meta.model_name}_change", args=[thing.pk])
    return format_html('<a href="{}">{}</a>', page, thing if text is None else text)


def allowed(request: HttpRequest, *permissions: str) -> User:
    """The signed-in user, who must have all of `permissions`."""
    if not (isinstance(request.user, User) and request.user.has_perms(permissions)):
        raise PermissionDenied
    return request.user


class FactsAdmin(admin.ModelAdmin):
    """For what happened, which nobody can add to, alter or delete."""

    show_full_result_count = False

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False
