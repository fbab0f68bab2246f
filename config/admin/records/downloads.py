"""Kept files, as downloads. Anyone may have sent one, so a browser must never show it as a page."""

import io
from typing import Any
from urllib.parse import urlencode

from django.http import FileResponse, Http404, HttpRequest
from django.template.defaultfilters import filesizeformat
from django.urls import reverse
from django.utils.html import format_html, format_html_join
from django.utils.text import Truncator

from config.admin.base.common import allowed
from config.changes import as_text
from config.roles import SEE_RECORDS
from processors import kept_files
from processors.failures import Invalid


def view(request: HttpRequest, ref: str) -> FileResponse:
    allowed(request, SEE_RECORDS)
    try:
        file = kept_files.load({"ref": ref, "name": request.GET.get("name", "")})
    except Invalid as failure:
        raise Http404(failure.message) from None
    return FileResponse(
        io.BytesIO(file.content),
        as_attachment=True,
        filename=file.name,
        content_type=kept_files.UNKNOWN_TYPE,
        headers={"Content-Security-Policy": "sandbox", "X-Content-Type-Options": "nosniff"},
    )


def links(request: HttpRequest, *values: Any) -> str:
    """To each file that is anywhere in `values`. Empty for someone who may not see records."""
    files = kept_files.files_in(list(values))
    if not (files and request.user.has_perm(SEE_RECORDS)):
        return ""
    distinct = dict.fromkeys(map(_link, files))
    return format_html_join("", "<div>{}</div>", ((link,) for link in distinct))


def cell(request: HttpRequest, value: Any, length: int) -> str:
    """A value in a table: its text cut to `length`, and links to its files. Files alone need no text."""
    text, files = Truncator(as_text(value)).chars(length), links(request, value)
    if not files:
        return text
    members = value if isinstance(value, list) else [value]
    return files if all(map(kept_files.is_file, members)) else format_html("{}{}", text, files)


def _link(file: dict[str, Any]) -> str:
    name = kept_files.plain_name(as_text(file["name"]))
    address = f"{reverse('admin:funnels_record_file', args=[file['ref']])}?{urlencode({'name': name})}"
    size = filesizeformat(file["size"]) if isinstance(file.get("size"), int) and abs(file["size"]) < 2**63 else ""
    return format_html('<a href="{}" download>{}</a> <span class="quiet">{}</span>', address, name, size)
