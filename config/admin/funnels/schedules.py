from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from config.admin.base.common import allowed, when
from config.admin.base.edit_guard import EditGuard
from config.admin.base.editor import EditorAdmin, chosen_funnel, page_of, posted
from config.admin.funnels.schedule_form import SwitchedScheduleForm, outlook
from funnels.models import Funnel
from funnels.windows import WEEKDAYS
from scheduling.models import Schedule
from scheduling.triggers import schedules
from scheduling.triggers.slots import LAST


def summary(schedule: Schedule) -> str:
    every_day = len(schedule.days) == len(WEEKDAYS)
    text = _("%(days)s from %(at)s, every %(minutes)s min") if schedule.every_minutes else _("%(days)s at %(at)s")
    days = _("Every day") if every_day else ", ".join(str(WEEKDAYS[day]) for day in schedule.days)
    if schedule.month_days:
        numbers = [_("the last day") if day == LAST else str(day) for day in schedule.month_days]
        days = _("Monthly (%(days)s)") % {"days": ", ".join(numbers)}
    times = text % {"days": days, "at": f"{schedule.at:%H:%M}", "minutes": schedule.every_minutes}
    times = f"{times} ({schedule.time_zone or schedule.funnel.time_zone})"
    return _("%(times)s, not on holidays") % {"times": times} if schedule.skip_holidays else times


def next_slot(schedule: Schedule | None) -> str:
    return when(schedule.next_slot, schedule.zone) if schedule and not schedule.funnel.paused else "-"


@admin.register(Schedule)
class ScheduleAdmin(EditorAdmin):
    list_display = ["funnel", "enabled", "times", "upcoming"]
    list_select_related = ["funnel"]
    ordering = ["funnel__name"]

    @admin.display(description=gettext_lazy("when"))
    def times(self, schedule: Schedule) -> str:
        return summary(schedule)

    @admin.display(description=gettext_lazy("next slot"), ordering="next_slot")
    def upcoming(self, schedule: Schedule) -> str:
        return next_slot(schedule)

    def add_view(self, request: HttpRequest, form_url: str = "", extra_context: Any = None) -> HttpResponse:
        allowed(request, "scheduling.add_schedule")
        if funnel := chosen_funnel(request):
            return self.edit(request, Schedule.objects.filter(funnel=funnel).first() or Schedule(funnel=funnel))
        options = [
            {"url": f"?funnel={each.pk}", "title": each.name, "help": each.description}
            for each in Funnel.objects.filter(schedule=None)
        ]
        return self.page(request, "base/choose", _("Add a schedule"), groups=[(_("Funnels with no schedule"), options)])

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        return self.edit(request, self.find(request, object_id))

    def edit(self, request: HttpRequest, schedule: Schedule) -> HttpResponse:
        may_save, new = self.may_save(request, schedule), not schedule.pk
        guard, form = EditGuard(request, schedule), SwitchedScheduleForm(posted(request), schedule)
        ready = form.is_valid() and "preview" not in request.POST
        if ready and guard.save(lambda: schedules.save(schedule, again_today=form.cleaned_data["again_today"])):
            return self.saved(request, schedule, page_of(schedule.funnel), new=new)
        return self.page(
            request,
            "funnels/schedule_form" if "X-Fragment" in request.headers else "funnels/schedule",
            _("Schedule"),
            schedule.funnel,
            form=form,
            may_save=may_save,
            guard=guard,
            delete_url=not new and self.has_delete_permission(request) and page_of(schedule, "delete"),
            **outlook(form),
        )
