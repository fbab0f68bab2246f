"""Deleting rows of a built-in table, after a page that names them."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _

from config.admin.base.common import allowed
from config.admin.base.editor import EditorAdmin, page_of
from config.ids import as_id
from funnels.models import Funnel
from storage.locks import Lock, locked
from storage.text import digest, dumps


def view(pages: EditorAdmin, request: HttpRequest, object_id: str) -> HttpResponse:
    allowed(request, "processors.delete_row")
    table = pages.find(request, object_id)
    chosen = table.rows.filter(pk__in=[as_id(each) for each in request.GET.getlist("row")]).order_by("-id")
    if request.method == "POST":
        # A step reads a row and then writes it under this lock, and must not lose its write in between.
        with locked(Lock.TABLE, table.pk):
            is_as_seen = request.POST.get("seen") == _stamp(list(chosen.values_list("pk", "data")))
            count = chosen.delete()[0] if is_as_seen else 0
        if count:
            done = _("Rows deleted: %(count)s.") % {"count": count}
            pages.log_change(request, table, done)
            messages.success(request, done)
            return redirect(page_of(table))
    rows = list(chosen)
    if not rows:
        messages.warning(request, _("Nothing was deleted: no row is ticked, or the rows are gone already."))
        return redirect(page_of(table))
    if request.method == "POST":
        messages.warning(request, _("Nothing was deleted: a row has changed since you opened this page."))
    seen = _stamp([(row.pk, row.data) for row in rows])
    writers = Funnel.objects.filter(pk__in={row.writer for row in rows})
    return pages.page(request, "steps/delete_rows", _("Delete rows"), table, rows=rows, seen=seen, writers=writers)


def _stamp(rows: list[object]) -> str:
    return digest(dumps(rows))
