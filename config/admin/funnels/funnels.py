"""Funnels: the list, each one's overview and its passport."""

from typing import Any

from anyascii import anyascii
from django.contrib import admin
from django.db.models import Case, Count, Exists, OuterRef, QuerySet, Subquery, When
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path, reverse
from django.utils.html import format_html
from django.utils.text import slugify
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django.views.decorators.http import require_POST

from config.admin.base.common import allowed
from config.admin.base.edit_guard import EditGuard
from config.admin.base.editor import EditorAdmin, page_of, posted, section
from config.admin.base.navigation import may_open
from config.admin.funnels import (
    dry_runs,
    examples,
    funnel_controls,
    funnel_overview,
    funnel_pages,
    replaying,
    transfers,
    versions,
)
from config.admin.funnels.passport_form import CALENDAR, PassportForm
from config.admin.funnels.schedules import next_slot
from config.admin.steps import uploads
from config.roles import OPERATE, SEE_RECORDS
from funnels.models import Funnel, Run
from reliability.accounting import read_back_problems
from reliability.models import IdempotencyKey, QueueEntry
from scheduling.actions import editing
from scheduling.actions import funnels as funnel_actions


def _action(verb: str, label: Any) -> Any:
    def action(model_admin: admin.ModelAdmin, request: HttpRequest, funnels: QuerySet[Funnel]) -> None:
        funnel_controls.for_several(request, allowed(request, OPERATE), verb, funnels)

    action.__name__ = verb
    return admin.action(action, description=label, permissions=["operate"])


def _free_slug(name: str) -> str:
    stem = slug = slugify(anyascii(name))[:90].strip("-") or "funnel"
    taken, number = set(Funnel.objects.values_list("slug", flat=True)), 1
    while slug in taken:
        number += 1
        slug = f"{stem}-{number}"
    return slug


@admin.register(Funnel)
class FunnelAdmin(EditorAdmin):
    list_display = ["name", "state", "owner", "upcoming", "in_queue"]
    list_select_related = ["owner", "schedule"]
    search_fields = ["name", "slug"]
    actions = [
        _action("run", gettext_lazy("Run")),
        _action("cancel", gettext_lazy("Cancel")),
        _action("pause", gettext_lazy("Pause")),
        _action("resume", gettext_lazy("Resume")),
    ]

    def has_operate_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm(OPERATE)

    def get_actions(self, request: HttpRequest) -> dict[str, Any]:
        return {name: action for name, action in super().get_actions(request).items() if name != "delete_selected"}

    def get_queryset(self, request: HttpRequest) -> QuerySet[Funnel]:
        entries = QueueEntry.objects.open().filter(funnel=OuterRef("pk")).values("funnel").annotate(n=Count("*"))
        busy = Exists(Run.objects.pending().filter(funnel=OuterRef("pk")))
        has_problems = Case(When(pk__in=read_back_problems.funnel_ids(), then=True), default=False)
        facts = {"open_entries": Subquery(entries.values("n")), "busy": busy, "has_read_back_problems": has_problems}
        return super().get_queryset(request).annotate(**facts)

    def get_list_display(self, request: HttpRequest) -> list[Any]:
        sees_queue = may_open(request, QueueEntry)
        return [name for name in self.list_display if sees_queue or name != "in_queue"]

    @admin.display(description=gettext_lazy("state"))
    def state(self, funnel: Any) -> str:
        return funnel_overview.state(funnel, busy=funnel.busy, has_read_back_problems=funnel.has_read_back_problems)

    @admin.display(description=gettext_lazy("next slot"), ordering="schedule__next_slot")
    def upcoming(self, funnel: Funnel) -> str:
        return next_slot(getattr(funnel, "schedule", None))

    @admin.display(description=gettext_lazy("in the queue"), ordering="open_entries")
    def in_queue(self, funnel: Any) -> str:
        if not funnel.open_entries:
            return "0"
        queue = reverse("admin:reliability_queueentry_changelist")
        return format_html('<a href="{}?funnel__id__exact={}">{}</a>', queue, funnel.pk, funnel.open_entries)

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view
        return [
            path("<int:object_id>/passport/", view(self.passport_view), name="funnels_funnel_passport"),
            path("<int:object_id>/operate/", view(require_POST(self.operate_view)), name="funnels_funnel_operate"),
            *funnel_pages.urls(self),
            *dry_runs.urls(self),
            *replaying.urls(self),
            *uploads.urls(self),
            *examples.urls(self),
            *transfers.urls(self),
            *versions.urls(self),
            *super().get_urls(),
        ]

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        funnel = self.find(request, object_id)
        may_try = request.user.has_perms([OPERATE, SEE_RECORDS])
        context = funnel_overview.context(funnel, with_addresses=self.has_change_permission(request), may_try=may_try)
        if request.user.has_perm("reliability.view_incident"):
            context["alerts"] = funnel_overview.alerts(funnel)
        return self.page(request, "funnels/funnel", funnel.name, state=self.state(funnel), **context)

    def operate_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        user, funnel = allowed(request, OPERATE), self.find(request, object_id)
        processor = None
        if number := request.POST.get("processor"):
            processor = {str(each.pk): each for each in funnel.processors.present()}.get(number)
        if (number and not processor) or request.POST.get("verb") not in funnel_controls.VERBS:
            raise Http404
        funnel_controls.VERBS[request.POST["verb"]](request, user, funnel, processor)
        return redirect(page_of(funnel))

    def add_view(self, request: HttpRequest, form_url: str = "", extra_context: Any = None) -> HttpResponse:
        return self.edit(request, Funnel(owner_id=request.user.pk))

    def passport_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        return self.edit(request, self.find(request, object_id))

    def edit(self, request: HttpRequest, funnel: Funnel) -> HttpResponse:
        may_save = self.may_save(request, funnel)
        stored = Funnel.objects.filter(pk=funnel.pk).first()
        if (data := posted(request)) and not stored and not data.get("slug"):
            data = data.copy()
            data["slug"] = _free_slug(data.get("name", ""))
        guard, form = EditGuard(request, funnel), PassportForm(data, instance=funnel)
        if not stored:
            form.fields["slug"].required = False
            form.fields["slug"].widget.attrs["placeholder"] = _("Made from the name")
        if form.is_valid() and guard.save(lambda: editing.save_funnel(funnel)):
            return self.saved(request, funnel, page_of(funnel), new=not stored)
        running = ["execution", "siblings", "auto_reprocess"]
        details = ["slug", "description", "owner", "deputy", "time_zone", "amount_field"]
        sections = [
            section(form, None, ["name"]),
            section(form, _("Details"), details, folded=not stored),
            section(form, _("Working hours"), ["work_days", "work_from", "work_to"], folded=True),
            section(form, _("Holidays"), CALENDAR, folded=not stored or stored.calendar.is_empty),
            section(form, _("How it runs"), running, folded=True),
            section(form, _("Limits and cost"), ["hourly_limit", "daily_budget", "token_price"], folded=True),
            section(form, _("Alert the owner at"), [n for n in form.fields if n.startswith("alert_")], folded=True),
        ]
        return self.form_page(
            request,
            _("Passport") if stored else _("Add a funnel"),
            sections,
            stored,
            may_save=may_save,
            guard=guard,
            delete_url=stored and self.has_delete_permission(request) and page_of(funnel, "delete"),
        )

    def delete_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> HttpResponse:
        allowed(request, "funnels.delete_funnel")
        funnel = self.find(request, object_id)
        with funnel_actions.holding(funnel):
            if not (funnel.records.exists() or IdempotencyKey.objects.filter(processor__funnel=funnel).exists()):
                return super().delete_view(request, object_id, extra_context)
        problem = _("“%(name)s” has records or idempotency keys, so it cannot be deleted. Pause or archive it instead.")
        self.message_user(request, problem % {"name": funnel}, "error")
        return redirect(page_of(funnel))

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        # The stock page would ask for the right to delete runs, which nobody has.
        processors = [str(each) for funnel in objs for each in funnel.processors.present()]
        return [*map(str, objs), processors], {_("processors"): len(processors)}, set(), []
