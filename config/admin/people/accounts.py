"""An administrator's page: who is locked out, who has an app, and whether everyone must."""

from django.contrib import admin, messages
from django.contrib.auth.models import User
from django.core.exceptions import BadRequest, PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext as _

from config.admin.base.common import allowed
from config.ids import as_id
from config.people import lockouts, two_steps

MANAGE = "auth.change_user"


def view(request: HttpRequest) -> HttpResponse:
    me = allowed(request, MANAGE)
    context = admin.site.each_context(request) | dict.fromkeys(["title", "heading"], _("Signing in"))
    if request.method == "POST":
        _act(request, me)
        return redirect(request.path)
    if "lost" in request.GET:
        person = _person(request, request.GET["lost"])
        return render(request, "admin/people/lost_phone.html", context | {"person": person})
    locked = lockouts.locked_names()
    people = User.objects.filter(is_active=True, is_staff=True).select_related("authenticator").order_by("username")
    rows = [
        {
            "person": person,
            "is_locked": person.get_username() in locked,
            "has_app": hasattr(person, "authenticator"),
            "may_help": _may_help(request, person),
        }
        for person in people
    ]
    rows.sort(key=lambda row: not row["is_locked"])
    without_app = sum(not row["has_app"] for row in rows)
    context |= {"rows": rows, "without_app": without_app, "required": two_steps.is_required()}
    return render(request, "admin/people/accounts.html", context)


def _act(request: HttpRequest, me: User) -> None:
    if "required" in request.POST:
        required = request.POST["required"] == "yes"
        two_steps.require(required)
        person = me
        done = _("Two-step sign-in is now required.") if required else _("Two-step sign-in is now optional.")
    elif "unlock" in request.POST:
        person = _person(request, request.POST["unlock"])
        lockouts.unlock(person)
        done = _("“%(name)s” can try to sign in again.") % {"name": person}
    elif "lost" in request.POST:
        person = _person(request, request.POST["lost"])
        # One's own app is turned off with a code, so that an unattended browser is not enough.
        if person == me:
            raise PermissionDenied
        two_steps.remove_lost(person)
        done = _("The app of “%(name)s” is removed.") % {"name": person}
    else:
        raise BadRequest
    admin.site.get_model_admin(User).log_change(request, person, done)
    messages.success(request, done)


def _may_help(request: HttpRequest, person: User) -> bool:
    return admin.site.get_model_admin(User).has_change_permission(request, person)


def _person(request: HttpRequest, given: str) -> User:
    person = get_object_or_404(User, pk=as_id(given))
    if not _may_help(request, person):
        raise PermissionDenied
    return person
