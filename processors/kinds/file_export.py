import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from processors.contract import Context, Item, Outcome, Receipt, Send
from processors.failures import Broken, Failure, Invalid
from processors.fields import TemplateField
from processors.files import folder, publishing, writing
from processors.files.base import shown
from processors.forms import SettingsForm
from processors.kinds.shared import rows
from processors.paths import Data
from processors.templates import in_file_name
from storage.text import digest

# In bytes. It leaves room for a number within the usual limit of 255.
LONGEST_NAME = 240
_TAG = re.compile(r"\{\{.*?\}\}|\{%.*?%\}")


def _check(name: str) -> None:
    path = PurePosixPath(name)
    if path.suffix.lower() not in (".csv", ".xlsx"):
        raise ValidationError(_("End the name with .csv or .xlsx."))
    if len(name) > 1000 or any(len(part.encode()) > LONGEST_NAME for part in path.parts):
        raise ValidationError(_("The name is too long."))
    folder.validate_pattern(name)


class FileExportForm(SettingsForm):
    path = TemplateField(
        label=_("Path"),
        validators=[lambda source: _check(_TAG.sub("_", source))],
        help_text=_("In the files folder, such as out/leads-{{ meta.date }}.xlsx. A name that is taken gets a number."),
    )
    columns = rows.columns_field()


class FileExport(Send):
    name = "file_export"
    title = _("File export")
    help = _("Writes each run's records into new CSV or XLSX files in the files folder.")
    form = FileExportForm
    summary_fields = ("path",)
    part_size = 10_000

    def __init__(self, config: dict[str, Any], context: Context) -> None:
        # Publishing drops a repeat of a key, so a part that was cut off can simply go again.
        super().__init__({**config, "if_unknown": "resend"}, context)

    def prepare(self, item: Item) -> Data:
        name = item.text(self.config["path"], in_file_name)
        try:
            _check(name)
        except ValidationError as error:
            raise Invalid(f"{shown(name)}: {error.messages[0]}") from None
        return {"file": name, "row": rows.row_of(item, self.config["columns"], _format(name))}

    def send_many(self, payloads: Sequence[Data], key: str) -> list[Receipt | Failure]:
        files = defaultdict(list)
        for payload in payloads:
            files[payload["file"]].append(payload["row"])
        answers = {name: _export(name, table, digest(key, name)) for name, table in files.items()}
        return [answers[payload["file"]] for payload in payloads]

    def after(self, item: Item, receipt: Receipt) -> Outcome:
        return Outcome(note=gettext("Written to %(name)s.") % {"name": receipt.remote_id})


def _format(name: str) -> str:
    return name.rpartition(".")[2].lower()


def _export(name: str, table: list[Data], key: str) -> Receipt | Failure:
    try:
        return Receipt(publishing.publish(name, key, lambda stream: writing.write(stream, table, _format(name))))
    except Invalid as failure:
        return failure
    except OSError as error:
        return Broken(f"{name}: {error.strerror}.")
