"""What the pages about runs, records and the queue share."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import urlencode

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.utils import label_for_field, lookup_field, unquote
from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.core.paginator import Page, Paginator
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import reverse
from django.utils.html import format_html
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _

from config.admin.base.common import FactsAdmin, allowed, link_to, when
from config.roles import OPERATE
from funnels.models import Funnel, Processor, Record
from reliability.models import Action


def list_address(page: str, **filters: object) -> str:
    query = urlencode({name: value for name, value in filters.items() if value is not None})
    return reverse(f"admin:{page}_changelist") + (f"?{query}" if query else "")


def short(text: str, length: int = 140) -> str:
    return format_html('<span class="prose">{}</span>', Truncator(text).chars(length))


def key_hashes(key: str) -> list[str]:
    """What a record with this key is indexed by, in any funnel."""
    return [Record.hash_of(pk, key.strip()) for pk in Funnel.objects.values_list("pk", flat=True)]


def history(actions: QuerySet[Action], funnel: Funnel) -> list[tuple[str, Action]]:
    return [(when(action.at, funnel.zone), action) for action in actions.select_related("user")]


class FunnelFilter(admin.RelatedFieldListFilter):
    def has_output(self) -> bool:
        # Django ignores a filter with one choice, even when the address names another.
        return True


class ProcessorFilter(FunnelFilter):
    """Names repeat between funnels, so each comes with its funnel's until one is chosen."""

    def field_choices(self, field: Any, request: HttpRequest, model_admin: Any) -> list[tuple[Any, Any]]:
        chosen = request.GET.get("funnel__id__exact") or request.GET.get("processor__funnel__id__exact")
        processors = Processor.objects.present().order_by("funnel__name", "order", "id")
        rows = processors.values_list("pk", "name", "funnel_id", "funnel__name")
        if chosen:
            return [(pk, name) for pk, name, funnel_id, _funnel in rows if str(funnel_id) == chosen]
        return [(pk, f"{funnel}: {name}") for pk, name, _id, funnel in rows]


class IdsFirst(Paginator):
    """Sorting ids needs only an index, where sorting whole rows would read every one that matches."""

    object_list: Any

    def page(self, number: Any) -> Page:
        page: Any = super().page(number)
        page.object_list = self.object_list.filter(pk__in=list(page.object_list.values_list("pk", flat=True)))
        return page


class ReasonForm(forms.Form):
    reason = forms.CharField(label=_("Reason"), max_length=500)


class OperationsAdmin(FactsAdmin):
    """A list, and for each row a page of facts with whatever a person can do there."""

    list_per_page = 50
    paginator = IdsFirst
    list_max_show_all = 0
    show_facets = admin.ShowFacets.NEVER
    ordering = ["-id"]
    change_list_template = "admin/base/list.html"
    # Fetched for the shown rows only: a join would be made before sorting, for every row that matches.
    prefetched: tuple[str, ...] = ()
    facts: tuple[str, ...] = ()
    page_template = "admin/base/page.html"
    operate_permission = OPERATE
    heading: Any = ""
    # What the rows are called, where the model's plural is the name of the whole list.
    plural: Any = ""
    when_empty: Any = ""

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).prefetch_related(*self.prefetched)

    def has_operate_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm(self.operate_permission)

    def operator(self, request: HttpRequest) -> User:
        return allowed(request, self.operate_permission)

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        context = {"title": self.heading, "when_empty": self.when_empty, **(extra_context or {})}
        return super().changelist_view(request, context | ({"module_name": self.plural} if self.plural else {}))

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        if (thing := self.get_object(request, unquote(object_id))) is None:
            raise Http404
        if request.method == "POST" and self.act(request, thing):
            return redirect(request.get_full_path())
        context = {
            "title": f"{str(self.opts.verbose_name).capitalize()}: {Truncator(str(thing)).chars(80)}",
            "original": thing,
            "facts": list(self._facts(thing)),
            "may_operate": self.has_operate_permission(request),
            **self.details(request, thing),
        }
        return self.render(request, self.page_template, context)

    def act(self, request: HttpRequest, thing: Any) -> bool:
        """Handle a POST to the page. False shows the page again, with what was typed."""
        raise PermissionDenied

    def details(self, request: HttpRequest, thing: Any) -> dict[str, Any]:
        return {}

    def render(self, request: HttpRequest, template: str, context: dict[str, Any]) -> TemplateResponse:
        shared = {**self.admin_site.each_context(request), "opts": self.opts, "heading": self.heading}
        return TemplateResponse(request, template, shared | context)

    def reason(self, request: HttpRequest) -> str:
        form = ReasonForm(request.POST)
        return str(form.cleaned_data["reason"]) if form.is_valid() else ""

    def ask_reason(
        self, request: HttpRequest, title: str, explanation: str, button: str, **hidden: object
    ) -> TemplateResponse:
        """A page that posts the same action and selection again, with a reason."""
        names = ("action", "select_across", "_selected_action", "seen_at")
        carried = [(name, value) for name in names for value in request.POST.getlist(name)]
        context = {
            "title": title,
            "explanation": explanation,
            "button": button,
            "form": ReasonForm(request.POST if "reason" in request.POST else None),
            "carried": [*carried, *((name, str(value)) for name, value in hidden.items())],
        }
        return self.render(request, "admin/base/reason.html", context)

    def report(self, request: HttpRequest, done: str, count: int, left: str = "", left_count: int = 0) -> None:
        """Say how many were acted on, and how many were not. Both texts take `%(count)s`."""
        if count or left_count <= 0:
            messages.add_message(request, messages.SUCCESS if count else messages.WARNING, done % {"count": count})
        if left_count > 0:
            messages.warning(request, left % {"count": left_count})

    def _facts(self, thing: Any) -> Iterable[tuple[str, Any]]:
        for name in self.facts:
            value = lookup_field(name, thing, self)[2]
            if value not in (None, "", "-"):
                yield str(label_for_field(name, self.model, self)), value

    @admin.display(description=_("funnel"))
    def funnel_link(self, thing: Any) -> str:
        return link_to(thing.funnel if hasattr(thing, "funnel_id") else thing.processor.funnel)

    @admin.display(description=_("processor"))
    def step(self, thing: Any) -> str:
        return str(thing.processor)
