from typing import Any

from django import template
from django.http import HttpRequest

from config import roles
from config.admin.funnels import funnel_tabs

register = template.Library()


@register.simple_tag(takes_context=True)
def funnel_head(context: template.Context) -> dict[str, Any]:
    """An error page may be rendered without a request."""
    request = context.get("request")
    return funnel_tabs.context(request) if request and context.get("has_permission") else {}


@register.filter
def may_import(request: HttpRequest) -> bool:
    return request.user.has_perms(roles.IMPORT)
