from typing import Any
from urllib.parse import unquote_plus, urljoin

from django import forms
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

from processors import inline_secrets, paths, summaries
from processors.contract import Arrival, Context, Item
from processors.failures import NotFound
from processors.fields import ConnectionField, MappingField, PathField
from processors.files import forms as file_forms
from processors.http import Reply, XmlReply
from processors.kinds.shared import http_calls, list_replies, rereading
from processors.kinds.shared.rereading import Tally
from processors.net import headers
from processors.paging import Fetched, ListForm, PagedSource
from processors.paths import Data
from processors.services.base import origin
from processors.services.forms import HeadersField
from processors.services.http import Http
from processors.templates import as_text, fill, in_url, template
from processors.two_way import ListAddress, SyncSource
from processors.values import dates, numbers

# Some services give empty pages in mid-list; others give a fresh cursor for ever.
MOST_EMPTY_PAGES = 10
# A list that keeps changing is read this many times in a row.
MOST_READS = 3
# Where common APIs say that a list goes on.
_SIGNS_OF_MORE = (
    *("next", "next_page", "next_page_url", "next_cursor", "nextPageToken", "@odata.nextLink"),
    *("links.next", "_links.next", "paging.next", "has_more", "hasMore"),
)
_CSV_SETTINGS = [name for name in file_forms.ReaderForm.base_fields if name != "items"]


class HttpListForm(ListForm, file_forms.ReaderForm):
    field_order = [
        *("connection", "method", "path", "body", "headers", "format", "items", "key", "paging", "page_param"),
        *("next_path", "first_page", "page_size", "size_param", "paging_in", "since_field", "since_start"),
    ]

    connection = ConnectionField("http")
    method = forms.ChoiceField(label=_("Method"), initial="GET", choices=[("GET", "GET"), ("POST", "POST")])
    path = PathField(label=_("Path"), required=False, help_text=_("Such as /orders?changed_from={{ meta.since }}."))
    body = MappingField(label=_("Body"), required=False, nested=True, help_text=_("For POST; sent as JSON."))
    headers = HeadersField()
    format = forms.TypedChoiceField(
        label=_("Format of the reply"),
        required=False,
        initial="json",
        empty_value="json",
        choices=[("json", "JSON"), ("xml", _("XML, RSS or Atom")), ("csv", "CSV")],
    )
    items = forms.CharField(
        label=_("Rows are in"), required=False, help_text=_("Such as data.orders. Empty if the reply is the list.")
    )
    paging = forms.ChoiceField(
        label=_("Paging"),
        initial="none",
        choices=[
            ("none", _("One reply holds everything")),
            ("page", _("By page number")),
            ("offset", _("By rows to skip")),
            ("cursor", _("By a cursor from the reply")),
            ("link", _("By a link to the next page")),
        ],
    )
    page_param = forms.CharField(
        label=_("Paging parameter"), required=False, help_text=_("If empty: page, offset or cursor, as the paging.")
    )
    next_path = forms.CharField(
        label=_("Next page is in"),
        required=False,
        help_text=_("Where the reply holds the cursor or the link. For a link, empty means the Link header."),
    )
    first_page = forms.IntegerField(label=_("First page"), initial=1, min_value=0)
    page_size = forms.IntegerField(label=_("Page size"), required=False, min_value=1, help_text=_("Not sent if empty."))
    size_param = forms.CharField(label=_("Page size parameter"), initial="limit")
    paging_in = forms.ChoiceField(
        label=_("Paging parameters go in"),
        initial="query",
        choices=[("query", pgettext_lazy("part of an address", "Query")), ("body", _("Body"))],
    )
    since_field = forms.CharField(
        label=_("Remember the greatest"),
        required=False,
        help_text=_("A row's field, such as updated_at. After a finished read, its greatest value is meta.since."),
    )
    since_start = forms.CharField(label=_("Start from"), required=False, help_text=_("meta.since for the first read."))

    def clean(self) -> dict[str, Any]:
        values = self.cleaned_data
        if values.get("paging") == "cursor" and not values.get("next_path"):
            self.add_error("next_path", _("Say where the reply holds the cursor."))
        if values.get("method") == "GET" and (values.get("body") or values.get("paging_in") == "body"):
            self.add_error("method", _("Only POST has a body."))
        unused = ("items", "next_path") if values.get("format") == "csv" else _CSV_SETTINGS
        for name in unused:
            if values.get(name) not in (None, "", []):
                self.add_error(name, _("It has no effect with this format."))
        return values


class HttpList(PagedSource, SyncSource):
    name = "http_list"
    title = _("List from an HTTP API")
    help = _("Reads a list in JSON, XML or CSV page by page, or a feed. A row's key is its id, unless the key is set.")
    form = HttpListForm
    context: Context[Http]
    later_settings = ("headers", "format", *_CSV_SETTINGS)

    @classmethod
    def summary(cls, config: dict[str, Any]) -> str:
        return summaries.call(config["method"], config.get("connection", ""), config.get("path", ""))

    @classmethod
    def list_address(cls, config: dict[str, Any]) -> ListAddress:
        return ListAddress.of(config.get("path", ""), config.get("headers", {}))

    @classmethod
    def stamp_field(cls, config: dict[str, Any]) -> str:
        return str(config.get("since_field", ""))

    def fetch(self, cursor: Any, saved: Data) -> Fetched:
        round_number, place = rereading.split(cursor)
        fetched = self._fetch_page(place, saved)
        fetched.part = str(round_number or "")
        # Any other list is read whole each time, so a row that slipped through comes with the next read.
        if not (self.config["since_field"] or self.config["each"] or self._asks_for_dates()):
            return fetched
        if rereading.is_check(round_number):
            self._check(fetched, round_number, place, saved)
        else:
            self._note_read(fetched, round_number, place, saved)
        return fetched

    def _asks_for_dates(self) -> bool:
        return "meta." in as_text([self.config["path"], self.config["body"], self.config["headers"]])

    def _note_read(self, fetched: Fetched, round_number: int, place: Any, saved: Data) -> None:
        """Tallies a page that is admitted. After the last of several, the cursor starts a check."""
        if self.config["since_field"]:
            self._note_greatest(fetched, saved)
        before = Tally() if place is None else Tally(**saved.get("read", {}))
        saved["read"] = before.with_page(self._marks(fetched.arrivals, saved)).stored()
        if fetched.cursor is not None:
            fetched.cursor = rereading.join(round_number, fetched.cursor)
        elif fetched.problem:
            # Rows come in any order, so an unfinished read says nothing about what is still missing.
            return
        elif place is None:
            # One reply held everything.
            _move_since(saved)
        else:
            fetched.cursor = rereading.join(round_number + 1, None)

    def _check(self, fetched: Fetched, round_number: int, place: Any, saved: Data) -> None:
        """Tallies a page and drops its rows. At the list's end the read stands, is repeated, or is given up."""
        read = Tally(**saved["read"])
        before = Tally() if place is None else Tally(**saved["checked"])
        checked = before.with_page(self._marks(fetched.arrivals, saved))
        saved["checked"] = checked.stored()
        fetched.arrivals, fetched.warning = [], ""
        ended = fetched.cursor is None
        if fetched.problem:
            return
        # With `repeats: always`, reading anew would send every row twice.
        most_reads = 1 if self.config["repeats"] == "always" else MOST_READS
        # A list that grows as fast as it is checked would never end.
        most_calls = 2 * read.calls + MOST_EMPTY_PAGES
        if not ended and checked.calls < most_calls:
            fetched.cursor = rereading.join(round_number, fetched.cursor)
        elif ended and checked.total == read.total:
            _move_since(saved)
        elif round_number + 1 < 2 * most_reads:
            fetched.cursor = rereading.join(round_number + 1, None)
        else:
            fetched.cursor = None
            fetched.warning = str(
                _("The list changed while it was read, so rows may be missing. meta.since stays for the next read.")
            )

    def _marks(self, arrivals: list[Arrival], saved: Data) -> list[Any]:
        """Each row's key, with its `since_field`. Rows that are newer than the read are left to the next one."""
        name = self.config["since_field"]
        greatest = self._order(saved["greatest"]) if "greatest" in saved else None
        marks: list[Any] = []
        for arrival in arrivals:
            value = paths.find(arrival.data, name) if name else None
            if paths.is_blank(value):
                marks.append(arrival.key or arrival.data)
            elif greatest is None or self._order(value) <= greatest:
                marks.append([arrival.key or arrival.data, value])
        return marks

    def _fetch_page(self, cursor: Any, saved: Data) -> Fetched:
        try:
            reply = self._ask(cursor, {**self.meta, "since": saved.get("since", self.config["since_start"])})
        except NotFound:
            if cursor is None or self.config["paging"] != "page":
                raise
            # That is how many services say that the last page is behind us.
            fetched = Fetched([], warning=_("Page %(page)s was not found, so the read ended.") % {"page": cursor})
        else:
            fetched = self._page(reply, cursor)
        saved["empty"] = 0 if fetched.arrivals or cursor is None else saved.get("empty", 0) + 1
        if fetched.cursor is not None and saved["empty"] >= MOST_EMPTY_PAGES:
            fetched.cursor, fetched.warning = None, str(_("The service gives only empty pages, so the read ended."))
        return fetched

    def _ask(self, cursor: Any, meta: Data) -> Reply:
        config, service = self.config, self.context.service
        path = template(config["path"]).text({}, meta, in_url)
        body = fill(config["body"], {}, meta) if config["method"] == "POST" else None
        paging = self._paging_parameters(cursor)
        if config["paging_in"] == "body":
            for name, value in paging.items():
                body = paths.replaced(body, name, value)
            paging = {}
        if config["paging"] == "link" and cursor:
            path = inline_secrets.into_link(cursor, service.inline_keys)
            paging = {}
        query = {name: as_text(value) for name, value in paging.items()}
        own = http_calls.headers_for(Item({}, meta), config["headers"])
        if config["format"] == "csv":
            own = headers.merged({"Accept": "text/csv, */*;q=0.8"}, service.headers, own)
        options: dict[str, Any] = {"headers": own}
        if body is not None:
            options = http_calls.Body.of("json", "", own, service).options(body, own)
        options["limit"] = list_replies.LARGEST_REPLY
        is_xml = config["format"] == "xml"
        return service.call(config["method"], _without(path, *query), query=query, reads=True, xml=is_xml, **options)

    def _paging_parameters(self, cursor: Any) -> dict[str, Any]:
        config, style = self.config, self.config["paging"]
        parameters = {config["size_param"]: config["page_size"]} if config["page_size"] else {}
        first_places = {"page": config["first_page"], "offset": 0}
        place = first_places.get(style) if cursor is None else cursor
        if place is not None and style != "link":
            parameters[config["page_param"] or style] = place
        return parameters

    def _page(self, reply: Reply, cursor: Any) -> Fetched:
        if reply.status == 204:
            return Fetched([])
        style, next_path = self.config["paging"], self.config["next_path"]
        rows = self._arrivals(reply)
        fetched = Fetched(rows)
        if style == "page" and rows:
            fetched.cursor = (self.config["first_page"] if cursor is None else cursor) + 1
        elif style == "offset" and rows:
            fetched.cursor = (cursor or 0) + len(rows)
        elif style in ("cursor", "link"):
            following = paths.find(reply.json(), next_path) if next_path else list_replies.next_link(reply)
            if following and following is not paths.MISSING:
                fetched.cursor = following if style == "cursor" else self._address(reply, following)
                if fetched.cursor is None:
                    fetched.problem = str(_("The link to the next page is no address on the connection's host."))
        if cursor is None and fetched.cursor is None and rows and (sign := self._unheeded_sign(reply)):
            warning = _(
                "Only the first page was read, but “%(sign)s” in the reply says that there are more. "
                "Correct the paging settings."
            )
            fetched.warning = warning % {"sign": sign}
        return fetched

    def _unheeded_sign(self, reply: Reply) -> str:
        """Where the reply tells of a next page, if the settings do not look there."""
        style, next_path = self.config["paging"], self.config["next_path"]
        content = reply.json() if self.config["format"] != "csv" else None
        if style != "none" and next_path and paths.find(content, next_path) is not paths.MISSING:
            return ""
        if list_replies.next_link(reply):
            return "" if style == "link" and not next_path else "Link"
        found = {name: paths.find(content, name) for name in _SIGNS_OF_MORE}
        return next((name for name, value in found.items() if value and value is not paths.MISSING), "")

    def _arrivals(self, reply: Reply) -> list[Arrival]:
        service = self.context.service
        if self.config["format"] == "csv":
            return list_replies.from_csv(reply, file_forms.options(self.config), service)
        if isinstance(reply, XmlReply):
            return list_replies.from_xml(reply, self.config["items"], service)
        return list_replies.from_json(reply, self.config["items"], service)

    def _address(self, reply: Reply, link: Any) -> str | None:
        service = self.context.service
        try:
            address = urljoin(reply.url, link).partition("#")[0]
            if origin(address) != origin(service.config["url"]):
                return None
        except (ValueError, TypeError):
            return None
        # The link may echo a token or a key, and the position is stored in the clear.
        if service.config["auth"] == "query":
            address = _without(address, service.config["token_name"])
        return inline_secrets.out_of_link(address, service.inline_keys)

    def _note_greatest(self, fetched: Fetched, saved: Data) -> None:
        name = self.config["since_field"]
        found = [paths.find(row.data, name) for row in fetched.arrivals]
        values = [value for value in found if not paths.is_blank(value)]
        if values:
            saved["greatest"] = max([*values, saved.get("greatest", values[0])], key=self._order)
        elif fetched.arrivals:
            fetched.warning = _("No row has the field “%(field)s”, so meta.since stays as it is.") % {"field": name}

    def _order(self, value: Any) -> tuple[int, Any]:
        """A sort key. Its first member keeps texts, numbers and dates from being compared with each other."""
        if (number := numbers.number(value)) is not None:
            return 1, number
        if found := dates.readings(value):
            return 2, dates.as_moment(found[0], self.context.zone)
        return 0, as_text(value)


def _move_since(saved: Data) -> None:
    if "greatest" in saved:
        saved["since"] = saved["greatest"]


def _without(address: str, *names: str) -> str:
    """`address` without these parameters of its query."""
    path, _mark, query = address.partition("?")
    kept = "&".join(pair for pair in query.split("&") if unquote_plus(pair.partition("=")[0]) not in names)
    return f"{path}?{kept}" if kept else path
