"""A forgotten password: Django's own views, with Sluice's pages and mail."""

from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.contrib.auth import views
from django.contrib.auth.forms import PasswordResetForm
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import render
from django.urls import path, reverse

from config.people import reset_mails


class AskForm(PasswordResetForm):
    def get_users(self, email: str) -> Iterator[Any]:
        return (user for user in super().get_users(email) if user.is_staff)

    def send_mail(self, subject_template_name: str, email_template_name: str, context: Any, *_: Any, **__: Any) -> None:
        # Django's own link would start with the Host header, which the asker chooses.
        reset_mails.send(context["user"], reverse("password_reset_confirm", args=[context["uid"], context["token"]]))


class AskView(views.PasswordResetView):
    form_class = AskForm
    template_name = "admin/people/reset_ask.html"

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        if settings.SLUICE_MAIL_IS_SAVED:
            return render(request, "admin/people/reset_no_mail.html")
        return super().dispatch(request, *args, **kwargs)


asked = views.PasswordResetDoneView.as_view(template_name="admin/people/reset_asked.html")
# It signs nobody in, so the second step is still to come.
choose = views.PasswordResetConfirmView.as_view(template_name="admin/people/reset_choose.html")
chosen = views.PasswordResetCompleteView.as_view(template_name="admin/people/reset_chosen.html")

# Django's views and its sign-in page know these by their names, outside the admin's namespace.
urlpatterns = [
    path("password_reset/", AskView.as_view(), name="admin_password_reset"),
    path("password_reset/done/", asked, name="password_reset_done"),
    path("reset/<uidb64>/<token>/", choose, name="password_reset_confirm"),
    path("reset/done/", chosen, name="password_reset_complete"),
]
