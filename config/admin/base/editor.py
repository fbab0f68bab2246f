"""Pages whose forms are saved by a service rather than by the admin."""

from collections.abc import Iterable, Sequence
from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.admin.helpers import Fieldset
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.html import conditional_escape
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from config.ids import as_id
from funnels.models import Funnel


def page_of(thing: Any, view: str = "change") -> str:
    return reverse(f"admin:{thing._meta.app_label}_{thing._meta.model_name}_{view}", args=[thing.pk])


def chosen_funnel(request: HttpRequest) -> Funnel | None:
    return Funnel.objects.filter(pk=as_id(request.GET.get("funnel", ""))).first()


def posted(request: HttpRequest) -> QueryDict | None:
    return request.POST if request.method == "POST" else None


def section(form: forms.BaseForm, title: Any, names: Iterable[str] | None = None, *, folded: bool = False) -> Any:
    """Those of `names` that the form has, as one of the admin's fieldsets."""
    present = [name for name in (form.fields if names is None else names) if name in form.fields]
    for name in present:
        # The admin takes a help text for HTML, and would swallow the end of /hooks/<token>.
        form[name].help_text = conditional_escape(form[name].help_text)
    form.required_css_class = "required"  # type: ignore[attr-defined]
    return Fieldset(form, title, fields=present, classes=["collapse"] if folded else [])  # type: ignore[arg-type]


class EditorAdmin(admin.ModelAdmin):
    def find(self, request: HttpRequest, object_id: str) -> Any:
        """The object, for someone who may see it."""
        if not self.has_view_or_change_permission(request):
            raise PermissionDenied
        if (found := self.get_object(request, object_id)) is None:
            raise Http404
        return found

    def page(self, request: HttpRequest, name: str, title: Any, parent: Any = None, **context: Any) -> HttpResponse:
        """`parent` is the funnel or table that the page belongs to."""
        request.current_app = self.admin_site.name
        top = (parent or self.model)._meta
        crumbs = [(reverse(f"admin:{top.app_label}_{top.model_name}_changelist"), capfirst(top.verbose_name_plural))]
        crumbs += [(page_of(parent), parent)] if parent else []
        shared = {**self.admin_site.each_context(request), "title": title, "crumbs": crumbs, "back": crumbs[-1][0]}
        return render(request, f"admin/{name}.html", {**shared, **context})

    def form_page(
        self, request: HttpRequest, title: Any, sections: Sequence[Any], parent: Any = None, **context: Any
    ) -> HttpResponse:
        shown = list(dict.fromkeys(each.form for each in sections))
        defaults = {
            "sections": [each for each in sections if each.fields],
            "media": sum((form.media for form in shown), forms.Media()),
            "has_errors": any(form.errors for form in shown),
            "errors": [error for form in shown for error in form.non_field_errors()],
            "may_save": True,
        }
        return self.page(request, "base/form", title, parent, **{**defaults, **context})

    def may_save(self, request: HttpRequest, thing: Any) -> bool:
        """Whoever may only look sees the form of a stored thing, and cannot post it."""
        may = self.has_change_permission(request) if thing.pk else self.has_add_permission(request)
        if not may and (request.method == "POST" or not thing.pk):
            raise PermissionDenied
        return may

    def saved(self, request: HttpRequest, thing: Any, target: str, *, new: bool) -> HttpResponse:
        if new:
            self.log_addition(request, thing, [{"added": {}}])
        else:
            self.log_change(request, thing, _("Saved."))
        self.message_user(request, _("“%(name)s” is saved.") % {"name": thing}, "success")
        return redirect(target)
