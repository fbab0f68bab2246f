"""A person's own second step: giving a code when signing in, and setting the app up."""

from typing import Any

from django import forms
from django.contrib import admin, auth, messages
from django.contrib.auth.models import User
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django.views.decorators.cache import never_cache
from django.views.decorators.debug import sensitive_post_parameters
from django_otp.util import random_hex

from config.admin.base.common import allowed, when
from config.admin.base.editor import posted
from config.people import two_steps
from config.people.models import Authenticator
from processors import secrets

# In the session: the key that the QR code shows, and recovery codes until the person has saved them.
OFFERED_KEY, UNSAVED_CODES = "offered_key", "unsaved_codes"
FEW_CODES = 3


class CodeInput(forms.TextInput):
    def format_value(self, value: Any) -> None:
        """A refused code is not put back into the field, since the next try needs another."""


class CodeForm(forms.Form):
    code = forms.CharField(
        label=gettext_lazy("Code"),
        max_length=40,
        widget=CodeInput({"autocomplete": "one-time-code", "autocapitalize": "none", "spellcheck": "false"}),
    )

    def spend(self, user: User) -> bool:
        problem = two_steps.spend(user, self.cleaned_data["code"]) if self.is_valid() else ""
        if problem:
            self.add_error("code", problem)
        return self.is_valid()


@never_cache
@sensitive_post_parameters()
def sign_in(request: HttpRequest) -> HttpResponse:
    """Between the password and the admin. Only this page opens for someone who owes the second step."""
    user, onward = request.user, request.GET.get("next", "")
    if not url_has_allowed_host_and_scheme(onward, allowed_hosts=None) or not onward.startswith("/"):
        onward = reverse("admin:index")
    if not (isinstance(user, User) and user.is_staff):
        return redirect_to_login(onward, reverse("admin:login"))
    if "leave" in request.POST:
        auth.logout(request)
        return redirect("admin:login")
    if not two_steps.is_owed(request):
        # Also where the second click of a double one ends.
        return redirect("admin:two_steps" if UNSAVED_CODES in request.session else onward)
    form = CodeForm(posted(request))
    authenticator = Authenticator.objects.filter(user=user).first()
    if authenticator is None:
        if _set_up(request, user, form):
            return redirect("admin:two_steps")
        return render(request, "admin/people/must_set_up.html", {"form": form, **_offer(request, user)})
    if not form.spend(user):
        form.fields["code"].widget.attrs["autofocus"] = True
        return render(request, "admin/people/code.html", {"form": form})
    request.session[two_steps.PASSED] = authenticator.pk
    _warn_of_a_spent_recovery_code(request, authenticator)
    return redirect(onward)


@sensitive_post_parameters()
def own_page(request: HttpRequest) -> HttpResponse:
    user, verb = allowed(request), request.POST.get("verb")
    authenticator = Authenticator.objects.filter(user=user).first()
    if verb == "saved":
        request.session.pop(UNSAVED_CODES, None)
        return redirect(request.path)
    form = CodeForm(posted(request))
    if authenticator is None:
        if _set_up(request, user, form):
            return redirect(request.path)
        return _page(request, form=form, **_offer(request, user))
    if UNSAVED_CODES in request.session:
        return _page(request, codes=secrets.unseal(request.session[UNSAVED_CODES])["codes"])
    if verb == "new_codes" and form.spend(user):
        _make_recovery_codes(request, user)
        return redirect(request.path)
    if verb == "turn_off" and form.spend(user):
        authenticator.delete()
        if not two_steps.is_required():
            messages.success(request, _("Two-step sign-in is off."))
        return redirect(request.path)
    left = len(authenticator.recovery)
    facts = {"since": when(authenticator.created_at), "left": left, "few": left <= FEW_CODES}
    return _page(request, form=form, is_on=True, required=two_steps.is_required(), **facts)


def _page(request: HttpRequest, **context: Any) -> HttpResponse:
    titles = dict.fromkeys(["title", "heading"], _("Two-step sign-in"))
    return render(request, "admin/people/two_steps.html", admin.site.each_context(request) | titles | context)


def _offer(request: HttpRequest, user: User) -> dict[str, str]:
    # Imported here, since every worker loads the admin and none draws a QR code.
    import segno

    key = request.session.setdefault(OFFERED_KEY, random_hex(20))
    typed = two_steps.as_typed(key)
    return {
        "picture": segno.make(two_steps.address(user, key)).svg_data_uri(scale=4, light="white"),
        "key": " ".join(typed[start : start + 4] for start in range(0, len(typed), 4)),
    }


def _set_up(request: HttpRequest, user: User, form: CodeForm) -> bool:
    if not form.is_valid():
        return False
    key = request.session.get(OFFERED_KEY)
    authenticator = two_steps.set_up(user, key, form.cleaned_data["code"]) if key else None
    if authenticator is None:
        form.add_error("code", _("This code does not fit. Scan the picture again, and check your phone's clock."))
        return False
    del request.session[OFFERED_KEY]
    request.session[two_steps.PASSED] = authenticator.pk
    _make_recovery_codes(request, user)
    return True


def _make_recovery_codes(request: HttpRequest, user: User) -> None:
    request.session[UNSAVED_CODES] = secrets.seal({"codes": "\n".join(two_steps.new_recovery_codes(user))})


def _warn_of_a_spent_recovery_code(request: HttpRequest, authenticator: Authenticator) -> None:
    before = len(authenticator.recovery)
    authenticator.refresh_from_db()
    if len(authenticator.recovery) < before:
        said = _("You have used a recovery code. Left: %(count)s. Set up a new phone under “Two-step sign-in”.")
        messages.warning(request, said % {"count": len(authenticator.recovery)})
