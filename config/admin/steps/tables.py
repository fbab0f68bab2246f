"""Built-in tables and their rows."""

from collections import Counter
from functools import partial
from typing import Any

from django.contrib import admin
from django.core.paginator import Paginator
from django.db.models import Count, Q, QuerySet, TextField
from django.db.models.functions import Cast
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import URLPattern, path, reverse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from config.admin.base.common import allowed, when
from config.admin.base.editor import EditorAdmin, page_of, posted, section
from config.admin.records import downloads
from config.admin.steps import row_deletion
from config.admin.steps.kind_layout import READING
from config.admin.steps.row_form import RowForm
from config.admin.steps.table_import import TableImportForm
from processors.models import Row, Table
from scheduling.actions import rows as row_actions
from storage.text import dumps, storable

ROWS_A_PAGE = 100


@admin.register(Table)
class TableAdmin(EditorAdmin):
    list_display = ["name", "row_count"]
    search_fields = ["name"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Table]:
        return super().get_queryset(request).annotate(size=Count("rows"))

    @admin.display(description=gettext_lazy("rows"), ordering="size")
    def row_count(self, table: Any) -> int:
        return table.size

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        # The stock page would load and list every row. The deletion itself is one statement.
        return [str(table) for table in objs], {_("rows"): sum(table.size for table in objs)}, set(), []

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view
        delete = view(partial(row_deletion.view, self))
        return [
            path("<int:object_id>/rows/delete/", delete, name="processors_table_delete_rows"),
            path("<int:object_id>/rows/add/", view(self.row_view), name="processors_table_add_row"),
            path("<int:object_id>/rows/<int:row_id>/", view(self.row_view), name="processors_table_row"),
            path("<int:object_id>/import/", view(self.import_view), name="processors_table_import"),
            *super().get_urls(),
        ]

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        table, search = self.find(request, object_id), storable(request.GET.get("q", "")).strip()
        rows = table.rows.order_by("-id")
        if search:
            matches = Q(key__icontains=search) | Q(text__icontains=dumps(search)[1:-1])
            rows = rows.alias(text=Cast("data", TextField())).filter(matches)
        page = Paginator(rows, ROWS_A_PAGE).get_page(request.GET.get("page"))
        columns = list(dict.fromkeys(name for row in page for name in row.data))
        lines = [
            (row, [downloads.cell(request, row.data.get(name), 120) for name in columns], when(row.updated_at))
            for row in page
        ]
        return self.page(
            request, "steps/table", table, table=table, search=search, page=page, columns=columns, lines=lines
        )

    def row_view(self, request: HttpRequest, object_id: str, row_id: int | None = None) -> HttpResponse:
        permission = "processors.change_row" if row_id else "processors.add_row"
        table = self.find(request, object_id)
        if request.method == "POST" or not row_id:
            allowed(request, permission)
        row = get_object_or_404(table.rows, pk=row_id) if row_id else Row(table=table)
        first = table.rows.order_by("id").first()
        form = RowForm(posted(request), row, first.data if first else {})
        if form.is_valid():
            key = form.cleaned_data["key"]
            row_actions.write_row(table.name, key, form.row_data)
            self.log_change(request, table, _("Wrote the row “%(key)s”.") % {"key": key})
            self.message_user(request, _("“%(name)s” is saved.") % {"name": key}, "success")
            return redirect(page_of(table))
        title, may_save = row.key or _("Add a row"), request.user.has_perm(permission)
        files = downloads.links(request, row.data)
        if not may_save:
            form.only_show()
        delete_url = ""
        if row.pk and request.user.has_perm("processors.delete_row"):
            delete_url = reverse("admin:processors_table_delete_rows", args=[table.pk], query={"row": row.pk})
        return self.form_page(
            request, title, [section(form, None)], table, may_save=may_save, files=files, delete_url=delete_url
        )

    def import_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        allowed(request, "processors.add_row", "processors.change_row")
        table = self.find(request, object_id)
        form = TableImportForm(posted(request), request.FILES or None)
        if form.is_valid():
            row_actions.write_rows(table.name, form.writes)
            results = Counter(write.result for write in form.writes)
            done = _("New rows: %(created)d. Changed: %(changed)d. Unchanged: %(same)d.") % results
            self.log_change(request, table, done)
            self.message_user(request, done, "success")
            return redirect(page_of(table))
        reading = section(form, _("How files are read"), READING, folded=not form.errors)
        sections = [section(form, None, ["file", "key_column"]), reading]
        intro = _("The whole file is taken, or none of it.")
        return self.form_page(request, _("Import rows"), sections, table, intro=intro, submit=_("Import"), upload=True)
