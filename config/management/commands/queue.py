import shutil
import tempfile
from pathlib import Path
from typing import Any

from django.core.management.base import CommandParser
from django.db import transaction
from django.utils.translation import gettext as _

from config import answers
from config.ids import possible_ids
from config.management import base
from funnels.models import Funnel
from processors.failures import FailureClass
from processors.files.writing import CONTENT_TYPES
from reliability import queue, queue_export
from reliability.models import QueueEntry
from reliability.queue import Entries
from scheduling.actions import packets as packet_actions


class Command(base.Command):
    help = "Work a funnel's unprocessed queue."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("action", choices=["list", "reprocess", "dismiss", "confirm", "accept", "export"])
        parser.add_argument("slug")
        parser.add_argument("file", nargs="?", type=Path, help="for export: a name that ends in .csv or .xlsx")
        parser.add_argument("--id", type=int, action="append", dest="ids", default=[], metavar="N")
        parser.add_argument("--outdated", action="store_true", help="only where a newer revision has passed the step")
        parser.add_argument("--set", action="append", dest="changes", default=[], metavar="FIELD=VALUE")
        parser.add_argument("--reason", default="", metavar="TEXT")
        base.add_json(parser)

    def handle(self, action: str, slug: str, ids: list[int], **options: Any) -> None:
        funnel = base.find_funnel(slug)
        if not ids and (action in ("confirm", "accept") or (action == "dismiss" and not options["outdated"])):
            raise base.wrong_input(_("Say which entry, with --id."))
        if options["changes"] and not (ids and action == "reprocess"):
            raise base.wrong_input(_("--set goes with reprocess, and needs an --id."))
        if bool(options["file"]) != (action == "export"):
            raise base.wrong_input(_("export needs a file's name, and the other actions take none."))
        entries = chosen(funnel, ids, with_diverted=action == "reprocess")
        entries = queue.outdated(entries) if options["outdated"] else entries
        if action == "list":
            self.list(entries, options["json"])
            return
        if action == "export":
            count, done = export(entries, options["file"]), _("Exported: %(count)s.")
        elif action == "reprocess":
            with self.warning_of_consequences():
                count = reprocess(entries if ids else entries.exclude(failure=FailureClass.UNKNOWN), options["changes"])
            done = _("Reprocessing: %(count)s.")
        elif action == "dismiss":
            if not options["reason"].strip():
                raise base.wrong_input(_("Say why, with --reason."))
            count = queue.dismiss(entries, None, options["reason"])
            done = _("Dismissed: %(count)s.")
        elif action == "accept":
            if other := entries.exclude(pk__in=queue.acceptable(entries)).first():
                refusal = _("Entry %(id)s has no receiver's version to keep. Its error is: %(error)s")
                raise base.wrong_input(refusal % {"id": other.pk, "error": other.error})
            count = packet_actions.accept(entries, None)
            done = _("Kept the receiver's version: %(count)s.")
        else:
            if certain := entries.exclude(failure=FailureClass.UNKNOWN).first():
                raise base.wrong_input(_("Entry %(id)s is not one whose outcome is unknown.") % {"id": certain.pk})
            count, done = packet_actions.confirm(entries, None), _("Confirmed: %(count)s.")
        if options["json"]:
            self.print_json({"count": count})
        else:
            self.say(done % {"count": count})

    def list(self, entries: Entries, json: bool) -> None:
        entries = entries.order_by("id")
        columns = ["id", "processor__name", "key", "failure", "error"]
        if json:
            self.print_json_list(answers.entries(entries))
        elif entries.exists():
            header = ["id", _("processor"), _("key"), _("failure"), _("error")]
            self.print_table(header, entries.values_list(*columns).iterator(answers.CHUNK))
        else:
            self.say(_("The queue is empty."))


def chosen(funnel: Funnel, ids: list[int], *, with_diverted: bool) -> Entries:
    if not ids:
        return funnel.entries.open()
    usable = [QueueEntry.Status.OPEN, *([QueueEntry.Status.DIVERTED] if with_diverted else [])]
    entries = funnel.entries.filter(pk__in=possible_ids(ids), status__in=usable)
    for missing in set(ids) - set(entries.values_list("pk", flat=True)):
        raise base.wrong_input(_("%(slug)s has no open entry %(id)s.") % {"slug": funnel.slug, "id": missing})
    return entries


def export(entries: Entries, file: Path) -> int:
    if (file_format := file.suffix[1:].lower()) not in CONTENT_TYPES:
        raise base.wrong_input(_("The file's name must end in .csv or .xlsx."))
    try:
        # Made elsewhere first, so that a failed export leaves an earlier file as it was.
        with tempfile.TemporaryFile() as made:
            count = queue_export.export(entries, made, file_format)
            made.seek(0)
            with file.open("wb") as target:
                shutil.copyfileobj(made, target)
    except OSError as error:
        raise base.wrong_input(
            _("Cannot write %(file)s: %(cause)s.") % {"file": file, "cause": error.strerror}
        ) from None
    return count


def reprocess(entries: Entries, pairs: list[str]) -> int:
    changes = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not (name and equals):
            raise base.wrong_input(_("--set needs FIELD=VALUE, not “%(text)s”.") % {"text": pair})
        changes[name] = value
    with transaction.atomic():
        for entry in entries if changes else []:
            queue.correct(entry, changes, None)
        return packet_actions.reprocess(entries, None)
