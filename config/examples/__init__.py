"""Funnel files to start from."""

from pathlib import Path
from typing import Any

from django.utils.translation import gettext_lazy as _

from config.funnel_file import parsing

TITLES = {
    "site-form": (
        _("Site form to CRM"),
        _("A form's lead is cleaned, gets a manager, becomes a contact and a deal, and is announced in Telegram."),
    ),
    "prospecting": (
        _("Morning prospecting with a model filter"),
        _("Each weekday, companies are searched for, known ones dropped, and those that a model picks become leads."),
    ),
    "vacancies": (
        _("Vacancy monitoring"),
        _("Every 30 minutes, new vacancies on hh.ru are kept in a table and announced in Telegram."),
    ),
    "contact-check": (
        _("Weekly contact check"),
        _("Each Monday, the CRM's contacts with a bad phone or address are mailed as one list."),
    ),
    "approval": (
        _("Automatic up to a manual approval"),
        _("An uploaded list is cleaned and freed of repeats by itself. What a person approves becomes a lead."),
    ),
    "client-report": (
        _("Weekly client report"),
        _("Each Monday, every client in a table gets last week's figures from your API, with a workbook."),
    ),
    "follow-up": (
        _("Follow-up after three days"),
        _("Three days after an order, in working hours, it is looked up again, and an unpaid one gets a reminder."),
    ),
}


def document(name: str) -> dict[str, Any]:
    title, description = TITLES[name]
    parsed = parsing.parse((Path(__file__).parent / f"{name}.yaml").read_bytes())
    return {**parsed, "name": str(title), "description": str(description)}
