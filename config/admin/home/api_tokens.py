"""A person's own API tokens. Whoever manages users sees everyone's, and can revoke them."""

from django import forms
from django.contrib import admin, messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from config.admin.base import once
from config.admin.base.common import allowed, when
from config.admin.base.editor import posted
from config.ids import as_id
from config.models import MOST_TOKEN_DAYS, ApiToken


class TokenForm(forms.Form):
    name = forms.CharField(label=gettext_lazy("Which script it is for"), max_length=100)
    days = forms.IntegerField(
        label=gettext_lazy("Days until it expires; never if empty"),
        min_value=1,
        max_value=MOST_TOKEN_DAYS,
        initial=365,
        required=False,
    )


def view(request: HttpRequest) -> HttpResponse:
    user = allowed(request)
    tokens = ApiToken.objects.all() if user.has_perm("auth.change_user") else user.api_tokens.all()
    if "revoke" in request.POST:
        if not (token := tokens.filter(pk=as_id(request.POST["revoke"])).first()):
            raise Http404
        token.revoke()
        messages.success(request, _("The token has been revoked."))
        return redirect(request.path)
    form, secret = TokenForm(posted(request)), ""
    if form.is_valid():
        form, secret = TokenForm(), ApiToken.issue(user, form.cleaned_data["name"], form.cleaned_data["days"])
    rows = [(each, when(each.expires_at), when(each.used_at)) for each in tokens.select_related("user").order_by("-pk")]
    context = {"title": _("API tokens"), "heading": _("API tokens"), "form": form, "secret": secret, "rows": rows}
    response = render(request, "admin/home/api_tokens.html", admin.site.each_context(request) | context)
    # The token is shown in this answer alone. A reload must not make another.
    return once.acted(response, request.path) if secret else response
