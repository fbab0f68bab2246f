import html
import io
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import Any

from django import forms
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from processors import paths
from processors.contract import Context, Item, Outcome, Receipt
from processors.failures import Invalid
from processors.fields import ListField, TemplateField
from processors.files import writing
from processors.kinds.shared import mail, rows
from processors.paths import Data
from processors.templates import as_text, in_file_name, in_header
from processors.values import numbers, periods
from storage.text import dumps

# With an attachment to hold them all, the mail itself shows no more than this.
ROWS_SHOWN = 200


class ReportForm(mail.MailForm):
    field_order = ["to", "subject", "body", "columns", "totals", "attachment", "file_name", "once_per", "connection"]

    body = TemplateField(
        label=_("Text"),
        required=False,
        widget=forms.Textarea(attrs={"rows": 4}),
        help_text=_("Goes above the table. It and the subject are filled from the first record."),
    )
    columns = rows.columns_field()
    totals = ListField(label=_("Totals"), required=False, help_text=_("The columns to add up. One a line."))
    attachment = forms.ChoiceField(
        label=_("Attachment"), initial="xlsx", choices=[("xlsx", "XLSX"), ("csv", "CSV"), ("none", _("None"))]
    )
    file_name = TemplateField(
        label=_("Attachment's name"),
        required=False,
        help_text=_("Without the ending. If empty, “report” and the period in which it is sent."),
    )
    once_per = forms.ChoiceField(
        label=_("Send once per"),
        initial="week",
        choices=[("day", _("Day")), ("week", _("Week")), ("month", _("Month"))],
        help_text=_("A record that comes after its period's report goes to the queue."),
    )
    # A second mail might hold other rows than the first, and nobody could tell which of them had arrived.
    if_unknown = None  # type: ignore[assignment]

    def clean(self) -> dict[str, Any]:
        if columns := self.cleaned_data.get("columns"):
            for name in self.cleaned_data.get("totals", []):
                if name not in columns:
                    self.add_error("totals", _("There is no column “%(name)s”.") % {"name": name})
        return self.cleaned_data


class Report(mail.MailSend):
    name = "report"
    title = _("Report")
    help = _("Gathers records into one mail with a table and an attachment, once for each recipient and period.")
    form = ReportForm
    summary_fields = ("to", "subject")
    gathers = True

    def __init__(self, config: dict[str, Any], context: Context) -> None:
        super().__init__(config, context)
        # By recipients and record's key, the rank of the revision that went into a mail.
        self._reported: dict[tuple[str, str], str] = {}

    def prepare(self, item: Item) -> Data:
        row = rows.row_of(item, self.config["columns"], self.config["attachment"])
        for name in self.config["totals"]:
            if not paths.is_blank(value := paths.child(row, name)) and numbers.number(value) is None:
                message = gettext("%(name)s: “%(value)s” cannot be added up.")
                raise Invalid(message % {"name": name, "value": as_text(value)[:60]})
        period = periods.label(date.fromisoformat(item.meta["date"]), self.config["once_per"])
        return {
            "to": mail.recipients(item, self.config["to"]),
            "subject": in_header(item.text(self.config["subject"])),
            "text": item.text(self.config["body"]),
            "file_name": in_file_name(item.text(self.config["file_name"])[:100].strip() or f"report-{period}"),
            "record": item.key,
            "rank": item.rank,
            "row": row,
        }

    def share(self, payload: Data) -> Any:
        return payload["row"]

    def send_many(self, payloads: Sequence[Data], key: str) -> list[Receipt]:
        # A once key of the user's own may gather records that name different people.
        first = payloads[0]
        recipients = mail.once_key(first["to"])
        if any(mail.once_key(payload["to"]) != recipients for payload in payloads):
            raise Invalid(gettext("Records with the same once key have different recipients."))
        self._reported |= {(recipients, record): rank for record, rank in _latest(payloads).items()}
        table = _rows(payloads)
        names = list(dict.fromkeys(name for row in table for name in row))
        files = self._files(table, names, first["file_name"])
        shown = table[:ROWS_SHOWN] if files else table
        lines = [names, *([as_text(row.get(name)) for name in names] for row in shown)]
        below = [self._total(table, name) for name in self.config["totals"]]
        if len(shown) < len(table):
            message = gettext("These are the first %(shown)d of %(all)d rows. The attachment has them all.")
            below.insert(0, message % {"shown": len(shown), "all": len(table)})
        grid = "\n".join(" | ".join(map(in_header, line)) for line in lines)
        text = "\n\n".join(filter(None, [first["text"], grid, *below]))
        markup = _paragraph(first["text"]) + _table(lines) + "".join(map(_paragraph, below))
        return [self.post({**first, "text": text, "html": markup}, key, files)] * len(payloads)

    def after(self, item: Item, receipt: Receipt) -> Outcome:
        if item.rank < self._reported.get((self.recipient(item), item.key), ""):
            return Outcome(note=gettext("Superseded by a newer revision."))
        return super().after(item, receipt)

    def _total(self, table: list[Data], name: str) -> str:
        if all(paths.child(row, name) is paths.MISSING for row in table):
            # Probably a misspelt name, which must not pass for a total of zero.
            return gettext("Total %(name)s: no record has this field.") % {"name": name}
        total = sum((numbers.number(paths.child(row, name)) or 0 for row in table), Decimal())
        return gettext("Total %(name)s: %(total)s") % {"name": name, "total": format(total, "f")}

    def _files(self, table: list[Data], names: list[str], file_name: str) -> list[mail.Attachment]:
        if (file_format := self.config["attachment"]) == "none":
            return []
        stream = io.BytesIO()
        writing.write(stream, table, file_format, names)
        content_type = writing.CONTENT_TYPES[file_format].split(";")[0]
        return [(f"{file_name}.{file_format}", stream.getvalue(), content_type)]


def _latest(payloads: Sequence[Data]) -> dict[str, str]:
    """By each record's key, the rank of its newest revision."""
    return dict(sorted((each["record"], each["rank"]) for each in payloads))


def _rows(payloads: Sequence[Data]) -> list[Data]:
    """A record that came again while the report waited, or by two paths, must not be added up twice."""
    latest = _latest(payloads)
    current = (each for each in payloads if each["rank"] == latest[each["record"]])
    return list({(each["record"], dumps(each["row"])): each["row"] for each in current}.values())


def _paragraph(text: str) -> str:
    return "<p>" + html.escape(text).replace("\n", "<br>\n") + "</p>\n" if text else ""


def _table(lines: list[list[str]]) -> str:
    markup = ['<table border="1" cellpadding="4" style="border-collapse: collapse">']
    for number, line in enumerate(lines):
        tag = "td" if number else "th"
        markup += ["<tr>", *(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in line), "</tr>"]
    return "\n".join([*markup, "</table>\n"])
