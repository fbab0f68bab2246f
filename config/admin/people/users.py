"""Django's pages for users, with contact details. Only a superuser may change a superuser."""

from typing import Any

from django.contrib import admin
from django.contrib.auth.admin import UserAdmin
from django.contrib.auth.models import User
from django.http import HttpRequest

from config.admin.reliability.contacts import ContactInline

admin.site.unregister(User)


@admin.register(User)
class PersonAdmin(UserAdmin):
    list_display = ("username", "email", "first_name", "last_name", "is_staff", "is_active")

    def get_inlines(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        return [ContactInline] if obj else []

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        fieldsets = super().get_fieldsets(request, obj)
        if obj is None or self.has_change_permission(request, obj):
            return fieldsets
        # The password's row is a button, which this person may not use.
        return [(None, {"fields": ["username"]}), *fieldsets[1:]]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return [] if _is_superuser(request.user) else ["is_superuser"]

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return super().has_change_permission(request, obj) and _within_reach(request, obj)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return super().has_delete_permission(request, obj) and _within_reach(request, obj)


def _is_superuser(user: Any) -> bool:
    return bool(user and user.is_superuser)


def _within_reach(request: HttpRequest, account: User | None) -> bool:
    """Whoever could set a superuser's password would be one."""
    return _is_superuser(request.user) or not _is_superuser(account)
