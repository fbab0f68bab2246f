"""The import's second page: what the file needs and this installation lacks."""

import copy
from collections import defaultdict
from typing import Any

from django import forms
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from config.admin.base.editor import section
from config.funnel_file import needs, parsing
from processors.fields import SecretField
from processors.forms import SettingsError
from processors.key_spotting import MASK
from processors.models import Variable


def _validate_key(key: str) -> None:
    if MASK in key or "{{" in key or "{%" in key:
        raise ValidationError(_("Enter the key itself."))


class QuestionsForm(forms.Form):
    def __init__(self, data: Any, lacking: needs.Needs, user: User) -> None:
        super().__init__(data)
        self.lacking = lacking
        self.secrets: dict[str, needs.Secret] = {}
        # The names of the fields under each heading.
        self.groups: dict[str, list[str]] = defaultdict(list)
        for role, name in lacking.users.items():
            self._add(_("People"), role, _user_field(role, name, user))
        for name in lacking.values if user.has_perm("processors.add_variable") else []:
            advice = _("The steps read it as meta.vars.%(name)s. Every role can see it.") % {"name": name}
            field = forms.CharField(label=name, strip=False, max_length=10_000, help_text=advice)
            self._add(_("Values"), f"value-{name}", field)
        for secret in lacking.secrets:
            # By its place, so that an answer cannot go to another service if the file has been edited meanwhile.
            name = "-".join([*secret.holder, secret.places[0].name if secret.places else secret.setting])
            self.secrets[name] = secret
            self._add(_heading(secret), name, _secret_field(secret))
            if data and data.get(name):
                self.fields[name].widget.attrs["placeholder"] = _("Not saved. Enter it again.")

    def _add(self, heading: str, name: str, field: forms.Field) -> None:
        self.fields[name] = field
        self.groups[heading].append(name)

    def sections(self) -> list[Any]:
        return [section(self, heading, names) for heading, names in self.groups.items()]

    def apply(self, document: dict[str, Any]) -> needs.Keys:
        """Put the answers into the document, and store the values. Call this in the import's transaction."""
        answers = self.cleaned_data
        for role in self.lacking.users:
            document[role] = parsing.Text(answers[role].get_username() if answers[role] else "")
        if "owner" in answers and "deputy" not in answers and document.get("deputy") == document["owner"]:
            del document["deputy"]
        for name in self.lacking.values:
            if f"value-{name}" in answers:
                Variable.objects.get_or_create(name=name, defaults={"value": answers[f"value-{name}"]})
        keys: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        for name, secret in self.secrets.items():
            if secret.places:
                keys[secret.holder] |= {place.name: answers[name] for place in secret.places}
            else:
                secret.settings[secret.setting] = parsing.Text(answers[name])
        return keys

    def take_error(self, error: SettingsError) -> bool:
        """Show the import's refusal beside the answer that it is about, if there is one."""
        for name, secret in self.secrets.items():
            if error.place == secret.place_in_file and not secret.places:
                self.add_error(name, error.message)
                return True
        return False


def _user_field(role: str, name: str, user: User) -> forms.Field:
    is_owner = role == "owner"
    return forms.ModelChoiceField(
        User.objects.filter(is_active=True).order_by("username"),
        label=_("Owner") if is_owner else _("Deputy"),
        required=is_owner,
        initial=user if is_owner else None,
        help_text=_("The file names “%(name)s”, who is not a user here.") % {"name": name},
    )


def _heading(secret: needs.Secret) -> str:
    where, name = secret.holder
    return (_("Connection “%(name)s”") if where == needs.CONNECTIONS else _("Processor “%(name)s”")) % {"name": name}


def _secret_field(secret: needs.Secret) -> forms.Field:
    declared = secret.thing.settings_form.base_fields
    if secret.places:
        advice = _("Enter what stands in place of <secret> in: %(place)s") % {"place": secret.places[0].label}
        settings = dict.fromkeys(str(declared[place.setting].label) for place in secret.places)
        label = _("Key in “%(setting)s”") % {"setting": ", ".join(settings)}
        return SecretField(label=label, help_text=advice, validators=[_validate_key])
    field = copy.deepcopy(declared[secret.setting])
    field.required = secret.required
    if not secret.required:
        field.widget.attrs["placeholder"] = _("Leave empty if there is none.")
    return field
