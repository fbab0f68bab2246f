import re
from datetime import timedelta

from django import forms
from django.utils.translation import gettext_lazy as _

from processors.contract import Arrival, Context, Item, Outcome, Step
from processors.failures import Invalid
from processors.fields import ConnectionField, ListField, TemplateField
from processors.forms import SettingsForm
from processors.kinds.shared import cache
from processors.paging import ListForm, SearchSource
from processors.paths import Data
from processors.services.dadata import DaData
from storage.text import digest

MOST_HITS = 20
# Long enough for a run after its dry run, and short enough for a register that changes daily.
REMEMBERED = timedelta(days=1)


class CompanyForm(SettingsForm):
    connection = ConnectionField("dadata")
    tax_number = TemplateField(label=_("Tax number"), initial="{{ inn }}", help_text=_("An INN or an OGRN."))
    save_as = forms.CharField(label=_("Save the company as"), initial="company", help_text=_("A field's name."))
    if_missing = forms.ChoiceField(
        label=_("If there is no such company"),
        initial="invalid",
        choices=[("invalid", _("Queue the record as invalid")), ("pass", _("Pass it on, with the field empty"))],
    )


class Company(Step):
    name = "dadata"
    title = _("Company by tax number")
    help = _(
        "Adds a company's main branch from DaData: name, full_name, inn, kpp, ogrn, type, branch_type, okved, "
        "status, registered, address, manager, manager_post, and on some plans employees, phone and email."
    )
    form = CompanyForm
    summary_fields = ("tax_number",)
    context: Context[DaData]
    calls_out = True

    def handle(self, item: Item) -> Outcome:
        number = "".join(item.text(self.config["tax_number"]).split())
        found = []
        if number:
            if not re.fullmatch(r"\d{10}|\d{12,13}|\d{15}", number, re.ASCII):
                problem = _("“%(number)s” is not an INN (10 or 12 digits) or an OGRN (13 or 15).")
                raise Invalid(problem % {"number": number[:80]})
            found = self._find(number)
        if found:
            return Outcome({**item.data, self.config["save_as"]: found[0]})
        miss = _("DaData has no company with the number “%(number)s”.") % {"number": number}
        if self.config["if_missing"] == "invalid":
            raise Invalid(miss)
        return Outcome({**item.data, self.config["save_as"]: None}, note=miss)

    def _find(self, number: str) -> list[Data]:
        service = self.context.service
        question = digest("dadata", service.connection.pk, service.config["url"], number)
        if (found := cache.recall([question], REMEMBERED).get(question)) is None:
            # The longer numbers are those of sole traders, who have no branches.
            branch = {"branch_type": "MAIN"} if len(number) in (10, 13) else {}
            found = service.companies("findById", {"query": number, "count": 1, **branch})
            cache.remember({question: found})
        return list(found)


class CompanySearchForm(ListForm):
    field_order = ["connection", "queries", "okved", "regions", "include_closed"]

    connection = ConnectionField("dadata")
    queries = ListField(label=_("Queries"), help_text=_("One a line: part of a name, an address or a manager's name."))
    okved = ListField(label=_("OKVED codes"), required=False, help_text=_("They only narrow a query."))
    regions = ListField(label=_("Regions"), required=False, help_text=_("KLADR codes; Moscow is 77."))
    include_closed = forms.BooleanField(label=_("Also companies that are not active"), required=False)


class CompanySearch(SearchSource):
    name = "dadata_search"
    title = _("DaData company search")
    help = _(
        "Gives the companies that match each query, keyed by INN, with the fields of the dadata step. "
        "DaData gives 20 a query at most, so this cannot list an industry."
    )
    form = CompanySearchForm
    summary_fields = ("queries", "okved")
    context: Context[DaData]

    def search(self, query: str, page: int) -> tuple[list[Arrival], bool]:
        question = {
            "query": query,
            "count": MOST_HITS,
            "status": [] if self.config["include_closed"] else ["ACTIVE"],
            "okved": self.config["okved"],
            "locations": [{"kladr_id": region} for region in self.config["regions"]],
        }
        question = {name: value for name, value in question.items() if value}
        arrivals = []
        for company in self.context.service.companies("suggest", question):
            # Branches share their company's INN. The query stays out of the data, or a second one would be a change.
            key = f"{company['inn']}-{company['kpp']}" if company["branch_type"] == "BRANCH" else company["inn"]
            arrivals.append(Arrival(company, key or "", {"query": query}))
        return arrivals, False
