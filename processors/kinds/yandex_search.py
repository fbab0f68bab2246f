import math

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from processors.contract import Arrival, Context
from processors.fields import ConnectionField, ListField
from processors.paging import ListForm, SearchSource
from processors.services.yandex_search import YandexSearch
from processors.sources import repeats_field

LONGEST_QUERY = 400
MOST_RESULTS = 250
LARGEST_PAGE = 100


class WebSearchForm(ListForm):
    field_order = ["connection", "queries", "results", "one_per", "index", "region"]

    connection = ConnectionField("yandex_search")
    queries = ListField(label=_("Queries"), help_text=_("One a line."))
    results = forms.IntegerField(label=_("Results a query"), initial=50, min_value=1, max_value=MOST_RESULTS)
    one_per = forms.ChoiceField(
        label=_("One record for each"), initial="domain", choices=[("domain", _("Site")), ("url", _("Page"))]
    )
    index = forms.ChoiceField(
        label=_("Search in"),
        initial="ru",
        choices=[("ru", _("Russian")), ("com", _("International")), ("tr", _("Turkish"))],
    )
    region = forms.RegexField(r"^\d+$", label=_("Region"), required=False, help_text=_("A number; Moscow is 213."))
    repeats = repeats_field("never")

    def clean_queries(self) -> list[str]:
        if any(len(query) > LONGEST_QUERY for query in self.cleaned_data["queries"]):
            raise ValidationError(_("A query may have 400 characters at most."))
        return list(self.cleaned_data["queries"])


class WebSearch(SearchSource):
    name = "yandex_search"
    title = _("Yandex search")
    help = _("Gives the sites or pages that Yandex finds. Its fields are url, domain, title, headline, text and query.")
    form = WebSearchForm
    summary_fields = ("queries",)
    context: Context[YandexSearch]

    def search(self, query: str, page: int) -> tuple[list[Arrival], bool]:
        config, wanted = self.config, self.config["results"]
        size = _page_size(wanted)
        by_domain = config["one_per"] == "domain"
        hits = self.context.service.search(
            query, page, size, by_domain=by_domain, index=config["index"], region=config["region"]
        )
        arrivals = [
            Arrival({**hit, "query": query}, hit["domain"].lower().removeprefix("www.") if by_domain else hit["url"])
            for hit in hits[: wanted - page * size]
        ]
        return arrivals, bool(hits) and (page + 1) * size < wanted


def _page_size(wanted: int) -> int:
    """Calls are paid for, so pages are few. They are of one size, and the last must not reach past Yandex's 250."""
    if wanted >= MOST_RESULTS:
        return 50
    pages = math.ceil(wanted / LARGEST_PAGE)
    return math.ceil(wanted / pages)
