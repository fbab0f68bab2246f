"""A replay's preview in words, the same on its page and from its command."""

from collections.abc import Iterator

from django.utils.translation import gettext as _

from funnels.models import Funnel
from processors.contract import Upsert
from scheduling.replay.figures import AtStep, Preview
from scheduling.replay.starts import WHY, LeftOut


def figures(counts: AtStep) -> list[tuple[str, int, str]]:
    """A receiver's label, count and tone for each thing that would happen there."""
    found = [
        (_("Updated"), counts.changed, "busy"),
        (_("Arriving for the first time"), counts.new, "good"),
        (_("Sent again"), counts.resent, "warn"),
        (_("Already right"), counts.unchanged, "idle"),
        (_("Not sent again"), counts.skipped, "idle"),
    ]
    return [each for each in found if each[1]]


def left_out(preview: Preview) -> list[tuple[str, int]]:
    reasons = {why: str(text) for why, text in WHY.items()}
    if preview.removed_days:
        reasons[LeftOut.REMOVED] += f" ({' – '.join(dict.fromkeys(map(str, preview.removed_days)))})"
    return [(text, preview.left_out[why]) for why, text in reasons.items() if preview.left_out[why]]


def warnings(preview: Preview, funnel: Funnel) -> Iterator[str]:
    texts = {
        "overwriting": _("“%(step)s” would overwrite records that people have edited at the receiver: %(count)s."),
        "resent": _("“%(step)s” would send again what it has sent before: %(count)s."),
        "failing": _("Would fail at “%(step)s”: %(count)s. The first is %(failure)s"),
        "abandoned": _("Would no longer come to “%(step)s”, whose receiver keeps them as they are: %(count)s."),
        "held": _("Would wait for approval at “%(step)s”: %(count)s."),
        "assumed": _(
            "“%(step)s” was not asked for this preview. Its earlier answers stand in for these, and the replay "
            "asks anew, so more may change: %(count)s."
        ),
        "unforeseen": _(
            "“%(step)s” was not asked for this preview, and has no earlier answer for these. They are counted as "
            "changed, and may be sent on: %(count)s."
        ),
    }
    for name, text in texts.items():
        for each in preview.steps:
            if count := getattr(each, name):
                yield text % {"step": each.step, "count": count, "failure": each.first_failure}
    for each in preview.steps:
        if each.step.is_a(Upsert) and each.changed > each.overwriting:
            said = _(
                "“%(step)s” would write records again with all their fields: %(count)s. This preview has not asked the "
                "receiver. If people may have edited them there, read back their days first, or those edits are lost."
            )
            yield said % {"step": each.step, "count": each.changed - each.overwriting}
    if preview.corrections_undone:
        said = _("Records that would go without the corrections that people made to them in the queue: %(count)s.")
        yield said % {"count": preview.corrections_undone}
    if preview.unsent_groups:
        said = _("Groups of these records that have closed but not gone yet, and keep the old data: %(count)s.")
        yield said % {"count": len(preview.unsent_groups)}
    if preview.replaced:
        said = _("Packets that are waiting, in the queue or dismissed, and whose place the replay takes: %(count)s.")
        yield said % {"count": preview.replaced}
    if funnel.paused and preview.records:
        yield _("The funnel is paused, so the replay begins when it is resumed.")
