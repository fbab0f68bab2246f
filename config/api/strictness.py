"""Refusing the parts of a request that its route would not read.

Left out in silence, `?dry_run=true` would start a real replay, and `?day=` would give another day's balance.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.http import HttpRequest
from django.utils.translation import gettext as _
from ninja.errors import HttpError

from config.api.paging import Paging
from processors.forms import suggestion

_EMPTY_BODIES = (b"", b"{}", b"null")


def refusing_unread(view: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(view)
    def checked(request: HttpRequest, **arguments: Any) -> Any:
        # Routes call their body `asked`. A PUT's body is a funnel file, which the route reads for itself.
        takes_body = "asked" in arguments or request.method == "PUT"
        if not takes_body and request.body.strip() not in _EMPTY_BODIES:
            raise HttpError(400, _("This address takes no body."))
        known = _query_names(request, arguments)
        for name in request.GET:
            if name in known:
                continue
            said = _("This address takes no parameter “%(name)s”.") % {"name": name[:100]}
            if "asked" in arguments:
                raise HttpError(400, said + " " + _("Its fields go in the body, as JSON."))
            raise HttpError(400, said + suggestion(name, known))
        return view(request, **arguments)

    return checked


def _query_names(request: HttpRequest, arguments: dict[str, Any]) -> list[str]:
    """The route's arguments that come neither from the path nor from the body."""
    assert request.resolver_match
    names: list[str] = []
    for name, value in arguments.items():
        if isinstance(value, Paging):
            names.extend(Paging.model_fields)
        elif name != "asked" and name not in request.resolver_match.kwargs:
            names.append(name)
    return names
