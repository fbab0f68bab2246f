"""Posts with a wrong signature. Nothing of them is stored, so without an alert the funnel would only look quiet."""

from collections.abc import Iterator

from funnels.models import Processor
from reliability.alerts.findings import Finding
from reliability.models import Mark

PREFIX = "wrong signature:"


def note_signature(source: Processor, *, is_right: bool) -> None:
    """A mark stands from the first wrong signature to the next right one. Most posts only read it."""
    name = f"{PREFIX}{source.pk}"
    is_marked = Mark.last(name) is not None
    if is_right and is_marked:
        Mark.objects.filter(name=name).delete()
    elif not (is_right or is_marked):
        Mark.touch(name)


def wrong_signatures() -> Iterator[Finding]:
    marks = Mark.objects.filter(name__startswith=PREFIX)
    since = {int(mark.name.removeprefix(PREFIX)): mark.at for mark in marks}
    for source in Processor.objects.present().filter(pk__in=since).select_related("funnel"):
        if source.config.get("signature"):
            yield Finding("wrong_signature", f"signature:{source.pk}", source.funnel, since[source.pk], 0, source)
        else:
            # Or the alert would come back if signatures were switched on again.
            marks.filter(name=f"{PREFIX}{source.pk}").delete()
