"""Starting a funnel from an example."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path, reverse
from django.utils.html import format_html
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from config import examples
from config.admin.base.common import allowed
from config.admin.base.editor import EditorAdmin, page_of, posted, section
from config.funnel_file import importing, parsing
from funnels.models import Funnel
from processors import registry
from processors.fields import ConnectionField, SecretField
from processors.forms import SettingsError
from processors.models import Connection


class ExampleForm(forms.Form):
    name = forms.CharField(label=gettext_lazy("Name"), max_length=200)
    slug = forms.SlugField(label=gettext_lazy("Slug"), max_length=100)

    def __init__(self, data: Any, document: dict[str, Any]) -> None:
        super().__init__(data, initial=document)
        kinds = {name: wanted["kind"] for name, wanted in document.get("connections", {}).items()}
        for name, kind in kinds.items():
            title, is_alone = registry.service(kind).title, list(kinds.values()).count(kind) == 1
            first = Connection.objects.filter(kind=kind).values_list("name", flat=True).first()
            add = f"{reverse('admin:processors_connection_add')}?kind={kind}"
            self.fields[f"connection_{name}"] = ConnectionField(
                kind,
                label=title if is_alone else f"{title} ({examples.ROLES.get(name, name)})",
                initial=first if is_alone else None,
                help_text=format_html('<a href="{}" target="_blank">{}</a>', add, _("Add one, then reload this page.")),
            )
        if any("signature" in config for config in _configs(document)):
            advice = _("If Stripe has not given one yet, enter whsec_ and a long random text, and replace it later.")
            self.fields["signing_secret"] = SecretField(label=_("Signing secret"), help_text=advice)

    def clean_slug(self) -> str:
        if Funnel.objects.filter(slug=(slug := str(self.cleaned_data["slug"]))).exists():
            raise forms.ValidationError(_("Another funnel has this slug."))
        return slug


def urls(funnels: EditorAdmin) -> list[URLPattern]:
    def view(request: HttpRequest) -> HttpResponse:
        user = allowed(request, "funnels.add_funnel")
        if (name := request.GET.get("example", "")) not in examples.TITLES:
            options = [
                {"url": f"?example={name}", "title": title, "help": text}
                for name, (title, text) in examples.TITLES.items()
            ]
            return funnels.page(request, "base/choose", _("Start from an example"), groups=[(_("Examples"), options)])
        document = examples.document(name)
        form = ExampleForm(posted(request), document)
        if form.is_valid():
            try:
                imported = importing.import_document(_adapted(document, form.cleaned_data, user.username))
                advice = _("Go through its steps and try a dry run. Its schedule, if it has one, is switched off.")
                funnels.message_user(request, advice)
                for warning in imported.warnings:
                    funnels.message_user(request, warning, "warning")
                return redirect(page_of(imported.funnel))
            except SettingsError as error:
                form.add_error(None, str(error))
        return funnels.form_page(request, document["name"], [section(form, None)], intro=document["description"])

    return [path("examples/", funnels.admin_site.admin_view(view), name="funnels_funnel_examples")]


def _configs(document: dict[str, Any]) -> list[dict[str, Any]]:
    return [processor.get("config", {}) for processor in document["processors"]]


def _adapted(document: dict[str, Any], answers: dict[str, str], owner: str) -> dict[str, Any]:
    chosen = {name: parsing.quoted(value) for name, value in {**answers, "owner": owner}.items()}
    for config in _configs(document):
        if "signature" in config:
            config["signing_secret"] = chosen["signing_secret"]
        if "connection" in config:
            config["connection"] = chosen[f"connection_{config['connection']}"]
    if "schedule" in document:
        document["schedule"]["enabled"] = "false"
    return {**document, "connections": {}, "name": chosen["name"], "slug": chosen["slug"], "owner": chosen["owner"]}
