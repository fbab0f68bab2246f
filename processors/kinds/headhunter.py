import re
from datetime import UTC, datetime
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from processors.contract import Arrival, Context
from processors.fields import ConnectionField, ListField
from processors.paging import Fetched, PagedSource
from processors.paths import Data
from processors.services.headhunter import HeadHunter
from processors.sources import SourceForm, repeats_field

PER_PAGE = 100
# HeadHunter gives no more vacancies than this for one search.
MOST_FOUND = 2000
# HeadHunter rounds times to this.
GRAIN_SECONDS = 300
# A vacancy may reach the search late, so each read goes back this far before the last.
OVERLAP_SECONDS = 1800
DAY_SECONDS = 86_400
_HIGHLIGHT = re.compile("</?highlighttext>")
_FILTERS = {"areas": "area", "roles": "professional_role", "industries": "industry", "employers": "employer_id"}


class IdsField(ListField):
    def validate(self, value: list[str]) -> None:
        for each in value:
            if not re.fullmatch(r"[\d.]+", each):
                raise ValidationError(_("“%(value)s” is not one of HeadHunter's numbers."), params={"value": each})


class VacanciesForm(SourceForm):
    field_order = ["connection", "text", "title_only", *_FILTERS, "days"]

    connection = ConnectionField("headhunter")
    text = forms.CharField(label=_("Search for"), required=False, help_text=_("As on hh.ru, with OR and NOT."))
    title_only = forms.BooleanField(label=_("In the title only"), required=False)
    areas = IdsField(label=_("Regions"), required=False, help_text=_("Numbers from api.hh.ru/areas; Moscow is 1."))
    roles = IdsField(label=_("Roles"), required=False, help_text=_("Numbers from api.hh.ru/professional_roles."))
    industries = IdsField(label=_("Industries"), required=False, help_text=_("Numbers from api.hh.ru/industries."))
    employers = IdsField(label=_("Employers"), required=False, help_text=_("Numbers from their pages' addresses."))
    days = forms.IntegerField(label=_("Days that the first read goes back"), initial=1, min_value=1, max_value=30)
    repeats = repeats_field("never")


class Vacancies(PagedSource):
    name = "headhunter"
    title = _("HeadHunter vacancies")
    help = _(
        "Gives the vacancies published since the last read, keyed by id. "
        "Fields include name, alternate_url, employer.name, area.name, salary and snippet.requirement."
    )
    form = VacanciesForm
    summary_fields = ("text",)
    context: Context[HeadHunter]

    def fetch(self, cursor: Any, saved: Data) -> Fetched:
        """The cursor is the page to ask for, then the bounds of the time windows that are still to be read."""
        if cursor is None:
            saved["began"] = now = int(timezone.now().timestamp())
            if "until" in saved:
                start = min(saved["until"], now) - OVERLAP_SECONDS
            else:
                start = now - self.config["days"] * DAY_SECONDS
            cursor = [0, _rounded(start), _rounded(now) + GRAIN_SECONDS]
        page, start, end, *later = cursor
        items, found = self.context.service.vacancies(self._query(start, end, page))
        if found > MOST_FOUND and end - start > GRAIN_SECONDS:
            # Too many for one search, so the window is halved.
            return Fetched([], [0, start, _rounded((start + end) // 2), end, *later])
        fetched = Fetched([_arrival(item) for item in items], part=f"{start} {end}")
        if items and (page + 1) * PER_PAGE < min(found, MOST_FOUND):
            fetched.cursor = [page + 1, start, end, *later]
        elif later:
            fetched.cursor = [0, end, *later]
        else:
            saved["until"] = saved["began"]
        if found > MOST_FOUND and page == 0:
            problem = _("Five minutes hold %(found)s vacancies, and HeadHunter gives 2,000 at most. Narrow the search.")
            fetched.problem = problem % {"found": found}
        return fetched

    def _query(self, start: int, end: int, page: int) -> dict[str, Any]:
        query = {
            "text": self.config["text"],
            "search_field": "name" if self.config["title_only"] else "",
            **{parameter: self.config[name] for name, parameter in _FILTERS.items()},
            "date_from": f"{datetime.fromtimestamp(start, UTC):%Y-%m-%dT%H:%M:%S%z}",
            "date_to": f"{datetime.fromtimestamp(end, UTC):%Y-%m-%dT%H:%M:%S%z}",
            "order_by": "publication_time",
            "no_magic": "true",
            "per_page": PER_PAGE,
            "page": page,
        }
        return {name: value for name, value in query.items() if value != ""}


def _rounded(seconds: int) -> int:
    return seconds - seconds % GRAIN_SECONDS


def _arrival(vacancy: Data) -> Arrival:
    snippet = {name: text and _HIGHLIGHT.sub("", text) for name, text in (vacancy.get("snippet") or {}).items()}
    return Arrival({**vacancy, "snippet": snippet}, str(vacancy.get("id") or ""))
