"""Handing the funnels of someone who is leaving, or has left, over to someone else."""

from typing import Any, NamedTuple

from django import forms
from django.contrib import admin, messages
from django.contrib.auth.models import User
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.html import format_html
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from config.admin.base.common import allowed
from config.admin.base.editor import posted
from config.ids import as_id
from config.web.proxies import Handler
from funnels.models import Funnel
from reliability.alerts.people import name_of
from scheduling.actions import editing
from storage.locks import Lock, locked

PERMISSION = "funnels.change_funnel"


class Gap(NamedTuple):
    """Someone who should hear about funnels and cannot, and what to do about it."""

    text: str
    todo: str
    url: str


class HandoverForm(forms.Form):
    funnels = forms.ModelMultipleChoiceField(
        Funnel.objects.none(),
        label=gettext_lazy("Funnels"),
        widget=forms.CheckboxSelectMultiple,
        error_messages={"invalid_choice": gettext_lazy("One of these funnels has been handed over meanwhile.")},
    )
    successor = forms.ModelChoiceField(
        User.objects.none(),
        label=gettext_lazy("Hand them over to"),
        help_text=gettext_lazy("Only people who can sign in and have an e-mail address are offered."),
    )

    def __init__(self, data: Any, person: User) -> None:
        theirs = funnels_of(person)
        super().__init__(data, initial={"funnels": theirs})
        fields: Any = self.fields
        fields["funnels"].queryset = theirs
        fields["funnels"].label_from_instance = lambda funnel: _label(funnel, person)
        others = User.objects.filter(is_active=True, is_staff=True).exclude(pk=person.pk)
        fields["successor"].queryset = others.exclude(email="").order_by("username")
        fields["successor"].label_from_instance = lambda user: f"{name_of(user)} ({user.email})"


def funnels_of(person: User) -> QuerySet[Funnel]:
    return Funnel.objects.filter(Q(owner=person) | Q(deputy=person))


def address(person: User) -> str:
    return f"{reverse('admin:hand_over')}?person={person.pk}"


def offer(request: HttpRequest, person: User) -> str:
    """The page's address, if there is something to hand over and the reader may do it."""
    return address(person) if request.user.has_perm(PERMISSION) and funnels_of(person).exists() else ""


def gaps(request: HttpRequest) -> list[Gap]:
    """Those that the reader can close."""
    found = []
    may_hand_over = request.user.has_perm(PERMISSION)
    for person in _named_in(Funnel.objects.filter(archived=False)).filter(Q(is_active=False) | Q(email="")):
        name = {"name": name_of(person)}
        if person == request.user:
            text = _("You have no e-mail address, so your funnels' alerts are not mailed to you.")
            found.append(Gap(text, _("Add an address"), reverse("admin:my_alerts")))
        elif may_hand_over and person.is_active:
            text = _("%(name)s has no e-mail address, but is a funnel's owner or deputy.") % name
            found.append(Gap(text, _("Hand the funnels over"), address(person)))
        elif may_hand_over:
            text = _("The account of %(name)s is deactivated, but is still a funnel's owner or deputy.") % name
            found.append(Gap(text, _("Hand the funnels over"), address(person)))
    return found


def view(request: HttpRequest) -> HttpResponse:
    allowed(request, PERMISSION)
    named = _named_in(Funnel.objects.all())
    person = named.filter(pk=as_id(request.GET.get("person", ""))).first()
    form = HandoverForm(posted(request), person) if person else None
    if person and form and form.is_valid():
        successor = form.cleaned_data["successor"]
        count = _hand_over(list(form.cleaned_data["funnels"]), person, successor)
        done = _("Funnels handed over to %(name)s: %(count)s.")
        messages.success(request, done % {"name": name_of(successor), "count": count})
        return redirect("admin:index")
    context = {
        **admin.site.each_context(request),
        "title": _("Hand funnels over"),
        "heading": _("Hand funnels over"),
        "name": name_of(person) if person else "",
        "form": form,
        "people": [(name_of(each), each.is_active, address(each)) for each in named],
    }
    return render(request, "admin/reliability/handover.html", context)


def middleware(respond: Handler) -> Handler:
    """Offers the page to whoever has just deactivated a person."""

    def with_offer(request: HttpRequest) -> HttpResponse:
        response = respond(request)
        match = request.resolver_match
        if match and match.url_name == "auth_user_change" and request.method == "POST" and response.status_code == 302:
            _suggest(request, User.objects.filter(pk=as_id(match.kwargs["object_id"]), is_active=False).first())
        return response

    return with_offer


def _suggest(request: HttpRequest, person: User | None) -> None:
    if person and offer(request, person):
        text = _("The account of %(name)s is deactivated, but is still a funnel's owner or deputy.")
        parts = (text % {"name": name_of(person)}, address(person), _("Hand the funnels over"))
        messages.warning(request, format_html('{} <a href="{}">{}</a>', *parts))


def _named_in(funnels: QuerySet[Funnel]) -> QuerySet[User]:
    named = Q(pk__in=funnels.values("owner_id")) | Q(pk__in=funnels.values("deputy_id"))
    return User.objects.filter(named).order_by("is_active", "username")


def _label(funnel: Funnel, person: User) -> str:
    role = _("owner") if funnel.owner_id == person.pk else _("deputy")
    return f"{funnel} ({role})"


def _hand_over(chosen: list[Funnel], person: User, successor: User) -> int:
    ids = [each.pk for each in chosen]
    with locked(Lock.FUNNEL, *ids):
        # Read again under the lock, so that nobody's edit is undone.
        funnels = list(funnels_of(person).filter(pk__in=ids))
        for funnel in funnels:
            if funnel.owner_id == person.pk:
                funnel.owner = successor
            else:
                funnel.deputy = successor
            if funnel.deputy_id == funnel.owner_id:
                funnel.deputy = None
            editing.save_funnel(funnel)
    return len(funnels)
