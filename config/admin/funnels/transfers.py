"""Exporting, importing and duplicating a funnel."""

from typing import Any

from django import forms
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path
from django.utils.http import content_disposition_header
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from config import roles
from config.admin.base.common import allowed
from config.admin.base.editor import EditorAdmin, page_of, posted, section
from config.admin.funnels.import_questions import QuestionsForm
from config.admin.funnels.versions import ForceForm
from config.funnel_file import copying, exporting, importing, needs, parsing
from funnels.models import Funnel
from processors.failures import Broken
from processors.forms import SettingsError


class CopyForm(forms.ModelForm):
    class Meta:
        model = Funnel
        fields = ["name", "slug"]


class ImportForm(ForceForm):
    file = forms.FileField(label=gettext_lazy("File"), required=False, help_text=gettext_lazy("YAML or JSON."))
    text = forms.CharField(
        label=gettext_lazy("Or paste it"),
        required=False,
        strip=False,
        widget=forms.Textarea({"rows": 14, "spellcheck": "false"}),
    )
    replace = forms.BooleanField(label=gettext_lazy("Update the funnel that has the same slug"), required=False)
    field_order = ["file", "text", "replace", "force"]

    def clean(self) -> dict[str, Any]:
        if not self.errors and bool(self.cleaned_data["file"]) == bool(self.cleaned_data["text"].strip()):
            raise forms.ValidationError(_("Choose a file or paste its text, but not both."))
        return self.cleaned_data

    def content(self) -> bytes:
        file = self.cleaned_data["file"]
        return bytes(file.read(parsing.SIZE_LIMIT + 1) if file else self.cleaned_data["text"].encode())

    def document(self) -> Any:
        content = self.content()
        document = parsing.parse(content)
        self.cleaned_data["text"] = parsing.decode(content)
        return document

    def carry_on(self) -> list[str]:
        """The fields for the page of questions. A browser does not send a chosen file twice, so it goes on as text."""
        self.data = {**self.data.dict(), "text": self.cleaned_data["text"]}  # type: ignore[attr-defined]
        self["text"].label = _("Its text")
        return [name for name in self.shown() if name != "file"]


def urls(funnels: EditorAdmin) -> list[URLPattern]:
    def export(request: HttpRequest, object_id: str) -> HttpResponse:
        funnel = funnels.find(request, object_id)
        download = {"Content-Disposition": content_disposition_header(True, f"{funnel.slug}.yaml")}
        return HttpResponse(exporting.as_yaml(funnel), "application/yaml; charset=utf-8", headers=download)

    def duplicate(request: HttpRequest, object_id: str) -> HttpResponse:
        user, funnel = allowed(request, *roles.IMPORT), funnels.find(request, object_id)
        initial = {"name": _("%(name)s (copy)") % {"name": funnel}, "slug": f"{funnel.slug}-copy"}
        form = CopyForm(posted(request), initial=initial)
        if form.is_valid():
            try:
                copy = copying.duplicate(funnel, form.cleaned_data["name"], form.cleaned_data["slug"], user)
                return funnels.saved(request, copy, page_of(copy), new=True)
            except (SettingsError, Broken) as error:
                form.add_error(None, str(error))
        intro = _(
            "The copy gets new webhook addresses. It starts paused: it has none of this funnel's idempotency keys, "
            "so it could send the same records again."
        )
        title = _("Duplicate")
        return funnels.form_page(request, title, [section(form, None)], funnel, intro=intro, submit=title)

    def import_file(request: HttpRequest) -> HttpResponse:
        user = allowed(request, *roles.IMPORT)
        form = ImportForm(posted(request), request.FILES or None)
        questions = None
        if form.is_valid():
            try:
                document, trust = form.document(), importing.trust_of(user)
                lacking = needs.of(document, may_connect=trust != importing.Trust.USE)
                is_answered = "asked" in request.POST or not lacking
                questions = QuestionsForm(request.POST if is_answered else None, lacking, user)
                if questions.is_valid():
                    with transaction.atomic():
                        keys = questions.apply(document)
                        force, replace = form.cleaned_data["force"], form.cleaned_data["replace"]
                        imported = importing.import_document(
                            document, force=force, replace=replace, trust=trust, keys=keys
                        )
                    for warning in imported.warnings:
                        funnels.message_user(request, warning, "warning")
                    return funnels.saved(request, imported.funnel, page_of(imported.funnel), new=imported.created)
            except SettingsError as error:
                if not (questions and questions.take_error(error)):
                    form.refuse(error)
        context: dict[str, Any] = {"intro": _("The whole file is taken, or none of it.")}
        if questions and questions.fields:
            context["intro"] = _("The file needs what this installation does not have yet. Nothing is imported so far.")
            context["closing_panel"] = "admin/funnels/import_asked.html"
            sections = [*questions.sections(), section(form, _("File"), form.carry_on(), folded=not form.errors)]
        else:
            sections = [section(form, None, form.shown())]
        return funnels.form_page(request, _("Import a funnel"), sections, submit=_("Import"), upload=True, **context)

    view = funnels.admin_site.admin_view
    return [
        path("import/", view(import_file), name="funnels_funnel_import"),
        path("<int:object_id>/export/", view(export), name="funnels_funnel_export"),
        path("<int:object_id>/duplicate/", view(duplicate), name="funnels_funnel_duplicate"),
    ]
