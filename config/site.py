"""The admin site, arranged by task instead of by database table."""

from functools import wraps
from typing import Any

from django.contrib import admin
from django.contrib.admin.apps import AdminConfig
from django.http import HttpRequest
from django.shortcuts import redirect
from django.urls import path, reverse
from django.utils.http import urlencode

from config.web import errors


class Config(AdminConfig):
    default_site = "config.site.Site"


class Site(admin.AdminSite):
    # The pages are imported late: this module is read before the models are.

    def get_urls(self) -> list[Any]:
        from config.admin.base import language
        from config.admin.home import api_tokens, finder, home
        from config.admin.people import accounts, second_step

        return [
            path("find/", self.admin_view(finder.find), name="find"),
            path("delivered/", self.admin_view(home.delivered), name="delivered"),
            path("api-tokens/", self.admin_view(api_tokens.view), name="api_tokens"),
            path("language/", language.choose, name="language"),
            path("login/code/", second_step.sign_in, name="login_code"),
            path("two-steps/", self.admin_view(second_step.own_page), name="two_steps"),
            path("signing-in/", self.admin_view(accounts.view), name="signing_in"),
            *super().get_urls(),
        ]

    def has_permission(self, request: HttpRequest) -> bool:
        """Every page of the admin asks this, some several times."""
        from config.people import two_steps

        if not super().has_permission(request):
            return False
        if "owes_second_step" not in vars(request):
            vars(request)["owes_second_step"] = two_steps.is_owed(request)
        return not vars(request)["owes_second_step"]

    def admin_view(self, view: Any, cacheable: bool = False) -> Any:
        """Django has no handler for a wrong method, and would show an empty page."""

        @wraps(view)
        def with_a_way_back(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
            response = view(request, *args, **kwargs)
            if response.status_code == 405 and request.method == "GET":
                return errors.only_by_button(request, response["Allow"])
            return response

        return super().admin_view(with_a_way_back, cacheable)

    def login(self, request: HttpRequest, extra_context: Any = None) -> Any:
        from config.admin.base import language

        if request.method == "GET" and super().has_permission(request) and not self.has_permission(request):
            return redirect(f"{reverse('admin:login_code')}?{urlencode({'next': request.GET.get('next', '')})}")
        response = super().login(request, extra_context)
        if request.method == "POST" and response.status_code == 302:
            language.remember_for_mails(request)
        return response

    def get_app_list(self, request: HttpRequest, app_label: str | None = None) -> list[Any]:
        """The menu takes the place of this list, which Django would work out for every page."""
        return []

    def index(self, request: HttpRequest, extra_context: Any = None) -> Any:
        from config.admin.home import home

        return super().index(request, home.context(request))

    def app_index(self, request: HttpRequest, app_label: str, extra_context: Any = None) -> Any:
        return redirect("admin:index")
