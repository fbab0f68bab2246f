"""A file source's pages: uploading a file, previewing it or the folder's files, and confirming."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import IO, Any

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import URLPattern, path, reverse
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods

from config.admin.base.common import allowed, when
from config.admin.base.editor import EditorAdmin
from config.admin.funnels import funnel_controls
from config.roles import OPERATE, SEE_RECORDS
from funnels.identity import identify
from funnels.models import Processor
from processors.contract import Arrival
from processors.failures import Broken
from processors.files import folder, uploads
from processors.files.base import Unreadable
from processors.files.forms import options
from processors.files.preview import Preview, preview
from processors.models import Upload
from scheduling import dry_run

MOST_FILES, MOST_UPLOADS = 5, 20


def urls(pages: EditorAdmin) -> list[URLPattern]:
    def route(tail: str, name: str, view: Callable[..., HttpResponse]) -> URLPattern:
        @require_http_methods(["GET", "POST"])
        def for_source(request: HttpRequest, source_id: int, **more: int) -> HttpResponse:
            allowed(request, OPERATE)
            source = get_object_or_404(Processor.objects.present().taking_uploads(), pk=source_id)
            funnel = pages.find(request, str(source.funnel_id))
            try:
                return view(request, source, partial(pages.page, request, parent=funnel, source=source), **more)
            except Broken as error:
                messages.error(request, error.message)
                return _back(source)

        return path(f"files/<int:source_id>/{tail}", pages.admin_site.admin_view(for_source), name=f"funnels_{name}")

    return [route("", "files", _files), route("folder/", "folder", _folder), route("<int:pk>/", "upload", _upload)]


def _back(source: Processor) -> HttpResponse:
    return redirect(reverse("admin:funnels_files", args=[source.pk]))


def _preview(source: Processor, name: str, opener: Callable[[], IO[bytes]]) -> Preview:
    config, zone = source.build().config, source.funnel.zone

    def key_and_problem(arrival: Arrival) -> tuple[str, str]:
        identity = identify(arrival, config, zone)
        return identity.key, identity.problem

    return preview(name, opener, options(config), key_and_problem)


def _files(request: HttpRequest, source: Processor, page: Any) -> HttpResponse:
    if request.method != "POST":
        latest = Upload.objects.filter(processor_id=source.pk).order_by("-id")[:MOST_UPLOADS]
        listed = [(each, when(each.created_at, source.funnel.zone)) for each in latest]
        return page("steps/files", _("Files of “%(name)s”") % {"name": source}, uploads=listed)
    given: Any = request.FILES.get("file")
    if given is None:
        raise Broken(_("Choose a file."))
    try:
        upload = uploads.store(source.pk, given.name, given)
    except Unreadable as error:
        raise Broken(f"{given.name}: {error}") from None
    return redirect(reverse("admin:funnels_upload", args=[source.pk, upload.pk]))


def _folder(request: HttpRequest, source: Processor, page: Any) -> HttpResponse:
    if not (pattern := source.config.get("path")):
        raise Http404
    paths = folder.matches(pattern)
    shown = islice(paths.items(), MOST_FILES)
    previews = [_preview(source, name, partial(folder.open_file, each)) for name, each in shown]
    return page("steps/folder", _("Preview of %(name)s") % {"name": pattern}, previews=previews, matching=len(paths))


def _upload(request: HttpRequest, source: Processor, page: Any, pk: int) -> HttpResponse:
    upload = get_object_or_404(Upload, pk=pk, processor_id=source.pk)
    verb = request.POST.get("verb")
    if verb == "dry_run":
        allowed(request, SEE_RECORDS)
    if request.method != "POST" or verb == "dry_run":
        found = None if upload.confirmed_at else _preview(source, upload.name, partial(uploads.open_upload, upload))
        rows = found.first if found and verb else []
        tried = dry_run.funnel(source.funnel, samples=rows, source=source) if rows else None
        return page("steps/upload", upload.name, upload=upload, preview=found, tried=tried)
    if verb == "discard":
        Upload.objects.filter(pk=pk, read_at=None).delete()
        return _back(source)
    if verb != "confirm":
        raise Http404
    if not upload.read_at:
        uploads.confirm(upload)
        funnel_controls.read(request, allowed(request, OPERATE), source)
    return redirect(request.path)
