"""The idempotency ledger."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import Exists, Max, OuterRef, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from config.admin.base.common import Tone, allowed, badge, link_to, when
from config.admin.base.operations import FunnelFilter, OperationsAdmin, ProcessorFilter, history, short
from config.admin.base.values import as_json
from config.ids import as_id
from funnels.models import Packet, Processor, Record, State
from processors import registry
from processors.contract import Send
from reliability.delivery import by_hand
from reliability.delivery.ledger import KeyState
from reliability.models import Action, IdempotencyKey
from scheduling.actions import packets as packet_actions
from storage.locks import Lock, locked

TONES: dict[str, Tone] = {KeyState.DONE: "good", KeyState.BEGUN: "busy", KeyState.UNKNOWN: "warn"}


def senders() -> QuerySet[Processor]:
    kinds = [name for name, kind in registry.kinds().items() if issubclass(kind, Send)]
    return Processor.objects.present().filter(kind__in=kinds)


def resendable(lines: QuerySet[IdempotencyKey]) -> QuerySet[IdempotencyKey]:
    """Finished blind sends whose data is still kept."""
    kept = Packet.objects.filter(pk=OuterRef("packet_id"), state=State.DONE)
    return lines.filter(Exists(kept), state=KeyState.DONE, processor__in=senders())


def last_action() -> int:
    return Action.objects.aggregate(last=Max("pk"))["last"] or 0


@contextmanager
def as_seen(request: HttpRequest, lines: QuerySet[IdempotencyKey]) -> Iterator[QuerySet[IdempotencyKey]]:
    """Without the keys that someone has acted on since the page was shown, as from another tab."""
    with locked(Lock.FUNNEL, *lines.order_by().values_list("processor__funnel_id", flat=True).distinct()):
        seen = as_id(request.POST["seen_action"]) if "seen_action" in request.POST else last_action()
        since = Exists(Action.objects.filter(key=OuterRef("pk"), pk__gt=seen))
        count = lines.filter(since).count()
        if count:
            text = _("Released or sent again after you opened the page, and so left as they are: %(count)s.")
            messages.warning(request, text % {"count": count})
        yield lines.exclude(since)


class SenderField(forms.ModelChoiceField):
    def label_from_instance(self, obj: Any) -> str:
        return f"{obj.funnel}: {obj}"


class KeyForm(forms.Form):
    processor = SenderField(
        Processor.objects.none(),
        label=gettext_lazy("Processor"),
        help_text=gettext_lazy("One that sends mail, messages or plain requests."),
    )
    key = forms.CharField(
        label=gettext_lazy("Key"),
        help_text=gettext_lazy(
            "A record's key and revision, as in “lead-7 #1”. For a step that sends once per period, the "
            "recipient and the period, as in “ann@example.com @2027-W09”."
        ),
    )

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        field: Any = self.fields["processor"]
        field.queryset = senders().select_related("funnel")

    def clean(self) -> None:
        processor, key = self.cleaned_data.get("processor"), self.cleaned_data.get("key")
        if not (processor and key):
            return
        # A key of another shape would match nothing, and the send would go ahead.
        if processor.config.get("once_per"):
            if " @" not in key:
                self.add_error("key", _("This step's keys end in a period, as in “ann@example.com @2027-W09”."))
        elif " #" not in key or not key.rpartition(" #")[2].isdecimal():
            self.add_error("key", _("This step's keys end in a revision, as in “lead-7 #1”."))


@admin.register(IdempotencyKey)
class IdempotencyKeyAdmin(OperationsAdmin):
    heading = gettext_lazy("Idempotency keys")
    when_empty = gettext_lazy("No keys here. Each thing sent to an outside service gets one, so that it goes once.")
    list_display = ["name", "funnel_link", "step", "outcome", "receiver", "time"]
    list_filter = ["state", ("processor__funnel", FunnelFilter), ("processor", ProcessorFilter)]
    search_fields = ["key", "remote_id"]
    search_help_text = gettext_lazy("By key or the receiver's id.")
    actions = ["resend", "release"]
    prefetched = ("processor__funnel",)
    facts = ("outcome", "key", "funnel_link", "step", "remote_id", "time", "resends", "trace")
    page_template = "admin/reliability/key.html"
    operate_permission = "reliability.change_idempotencykey"

    @admin.display(description=gettext_lazy("key"))
    def name(self, line: IdempotencyKey) -> str:
        return short(str(line), 80)

    @admin.display(description=gettext_lazy("state"))
    def outcome(self, line: IdempotencyKey) -> str:
        return badge(line.get_state_display(), TONES.get(line.state, "idle"))

    @admin.display(description=gettext_lazy("receiver's id"))
    def receiver(self, line: IdempotencyKey) -> str:
        return short(line.remote_id, 40)

    @admin.display(description=gettext_lazy("changed"), ordering="updated_at")
    def time(self, line: IdempotencyKey) -> str:
        return when(line.updated_at, line.processor.funnel.zone)

    @admin.display(description=gettext_lazy("record"))
    def trace(self, line: IdempotencyKey) -> str:
        return link_to(Record(pk=line.record_id), _("See its trace")) if line.record_id else ""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("reliability.add_idempotencykey")

    def add_view(self, request: HttpRequest, form_url: str = "", extra_context: Any = None) -> HttpResponse:
        user = allowed(request, "reliability.add_idempotencykey")
        form = KeyForm(request.POST or None)
        if form.is_valid():
            line = by_hand.add_key(form.cleaned_data["processor"], form.cleaned_data["key"], user)
            messages.success(request, _("The key is added. Sluice will not send this."))
            return redirect("admin:reliability_idempotencykey_change", line.pk)
        context = {
            "title": _("Add an idempotency key"),
            "explanation": _("Say that something has been sent by other means, so that Sluice does not send it."),
            "button": _("Add"),
            "form": form,
        }
        return self.render(request, "admin/base/reason.html", context)

    @admin.action(description=gettext_lazy("Release"), permissions=["operate"])
    def release(self, request: HttpRequest, lines: QuerySet[IdempotencyKey]) -> HttpResponse | None:
        chosen = lines.count()
        if not (reason := self.reason(request)):
            explanation = _("Keys chosen: %(count)s. Nothing is sent now, but each can reach its receiver once more.")
            return self.ask_reason(
                request, _("Release keys"), explanation % {"count": chosen}, _("Release"), seen_action=last_action()
            )
        with as_seen(request, lines) as untouched:
            chosen = untouched.count()
            count = len(by_hand.release_keys(untouched, self.operator(request), reason))
        left = _("Left as they were, since only a key that is done can be released: %(count)s.")
        self.report(request, _("Released: %(count)s."), count, left, chosen - count)
        return None

    @admin.action(description=gettext_lazy("Send again"), permissions=["operate"])
    def resend(self, request: HttpRequest, lines: QuerySet[IdempotencyKey]) -> HttpResponse | None:
        chosen = lines.count()
        if not (reason := self.reason(request)):
            explanation = _("Keys chosen: %(count)s. Their receivers will get the same thing a second time.")
            return self.ask_reason(
                request, _("Send again"), explanation % {"count": chosen}, _("Send again"), seen_action=last_action()
            )
        note = _("To send again: %(reason)s") % {"reason": reason}
        with as_seen(request, lines) as untouched:
            chosen = untouched.count()
            count = packet_actions.resend(resendable(untouched), self.operator(request), note)
        left = _("Left as they were, not being a finished mail, message or request whose record is kept: %(count)s.")
        self.report(request, _("Sending again: %(count)s."), count, left, chosen - count)
        return None

    def act(self, request: HttpRequest, line: IdempotencyKey) -> bool:
        self.operator(request)
        if self.reason(request):
            action = self.resend if "resend" in request.POST else self.release
            action(request, IdempotencyKey.objects.filter(pk=line.pk))
        else:
            messages.error(request, _("Give a reason, in up to 500 characters."))
        return True

    def details(self, request: HttpRequest, line: IdempotencyKey) -> dict[str, Any]:
        return {
            "resendable": resendable(IdempotencyKey.objects.filter(pk=line.pk)).exists(),
            "seen_action": last_action(),
            "sent": as_json(line.sent),
            "reply": as_json(line.reply),
            "history": history(line.actions.all(), line.processor.funnel),
        }
