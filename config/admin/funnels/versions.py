"""A funnel's versions, and restoring one."""

from django import forms
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import URLPattern, path
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from config import roles
from config.admin.base.common import allowed, when
from config.admin.base.editor import EditorAdmin, page_of, posted, section
from config.funnel_file import differences, versions
from funnels.models import Funnel
from processors.forms import SettingsError
from scheduling.actions import editing
from storage.locks import Lock, locked

VERSIONS_A_PAGE = 20


class ForceForm(forms.Form):
    """The tick is offered only once a change has turned out to need it."""

    force = forms.BooleanField(
        label=gettext_lazy("Drop its idempotency keys"), required=False, widget=forms.HiddenInput
    )

    def refuse(self, error: SettingsError) -> None:
        if isinstance(error, editing.NeedsConfirmation):
            self.fields["force"].widget = forms.CheckboxInput()
        self.add_error(None, str(error))

    def shown(self) -> list[str]:
        return [field.name for field in self.visible_fields()]


def urls(funnels: EditorAdmin) -> list[URLPattern]:
    def listing(request: HttpRequest, object_id: str) -> HttpResponse:
        funnel = funnels.find(request, object_id)
        page = Paginator(funnel.versions.all(), VERSIONS_A_PAGE).get_page(request.GET.get("page"))
        shown = list(page)
        earlier = [*shown[1:], funnel.versions.filter(number__lt=shown[-1].number).first()] if shown else []
        entries = [
            (each, when(each.created_at, funnel.zone), differences.between(before, each))
            for each, before in zip(shown, earlier, strict=True)
        ]
        context = {"entries": entries, "page": page, "may_restore": request.user.has_perms(roles.REBUILD)}
        return funnels.page(request, "funnels/versions", _("Versions"), funnel, **context)

    def restore(request: HttpRequest, object_id: str, number: int) -> HttpResponse:
        allowed(request, *roles.REBUILD)
        funnel: Funnel = funnels.find(request, object_id)
        version = get_object_or_404(funnel.versions, number=number)
        form = ForceForm(posted(request))
        try:
            with locked(Lock.FUNNEL, funnel.pk):
                latest = funnel.versions.latest("number")
                seen = str(latest.number)
                stale = request.POST.get("seen", seen) != seen
                if form.is_valid() and not stale:
                    for warning in versions.restore(version, force=form.cleaned_data["force"]).warnings:
                        funnels.message_user(request, warning, "warning")
                    funnels.message_user(request, _("Version %(number)s is restored.") % {"number": number}, "success")
                    return redirect(page_of(funnel, "versions"))
        except SettingsError as error:
            form.refuse(error)
        if stale:
            form.add_error(None, _("Someone else changed the funnel after you opened this page. Look at it again."))
        return funnels.form_page(
            request,
            _("Restore version %(number)s?") % {"number": number},
            [section(form, None, form.shown())],
            funnel,
            intro=_(
                "Idempotency keys and connections stay as they are, and a webhook that comes back gets a new address."
                " If this would send waiting records, or keep them from their receiver, you are told how many first."
            ),
            panel="admin/funnels/differences.html",
            parts=differences.between(latest, version),
            guard={"seen": seen},
            submit=_("Restore"),
            back=page_of(funnel, "versions"),
        )

    view = funnels.admin_site.admin_view
    return [
        path("<int:object_id>/versions/", view(listing), name="funnels_funnel_versions"),
        path("<int:object_id>/versions/<int:number>/restore/", view(restore), name="funnels_funnel_restore"),
    ]
