"""The consequences of running, approving and reprocessing: what goes that the person may not have in mind."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from django.db.models import Count
from django.utils.translation import gettext as _

from funnels import packets
from funnels.graph import Graph
from funnels.models import NEEDING_A_PERSON, UNFINISHED, Funnel, Permit, Processor, State
from funnels.packets import Packets
from reliability import queue
from reliability.queue import Entries
from scheduling.consequences import Consequence
from scheduling.consequences.ways import Ways

# The names of the choices.
STOPPED, OUTDATED, OVERWRITES = "stopped", "outdated", "overwrites"


@dataclass
class Start:
    """A person starts `first`. With `whole`, all the steps below them follow."""

    graph: Graph
    first: Sequence[Processor]
    whole: bool

    def consequences(self) -> Iterator[Consequence]:
        ways = Ways(self.graph)
        steps = self.graph.with_descendants(self.first) if self.whole else self.first
        stopped = packets.at(steps, State.WAITING).filter(permit__in=NEEDING_A_PERSON)
        counts = {
            (step_id, permit): count
            for step_id, permit, count in stopped.values_list("processor_id", "permit").annotate(Count("pk"))
        }
        for step in steps:
            if self.whole and not step.is_auto and not step.polls:
                held = stopped.filter(processor=step, permit=Permit.HELD)
                current = counts.get((step.pk, Permit.HELD), 0) - packets.outdated(held).count()
                yield self._passing(step, min(current, step.run_size))
        for step in steps:
            if (step.pk, Permit.WITHDRAWN) in counts:
                yield self._undoing_cancel(ways, step, counts[step.pk, Permit.WITHDRAWN])
        yield from Approval(stopped, self.graph.funnel.pk).consequences()

    def _passing(self, step: Processor, count: int) -> Consequence:
        text = _(
            "The Manual step “%(step)s” of “%(funnel)s” is passed: what this run brings goes on without approval. "
            "So do the records that wait there: %(count)s."
        )
        said = {"step": step, "funnel": step.funnel, "count": count}
        return Consequence("passed", step.pk, text % said, count)

    def _undoing_cancel(self, ways: Ways, step: Processor, count: int) -> Consequence:
        receivers = ways.receivers_from(step.pk)
        text = (
            _("Records that Cancel stopped at “%(step)s” of “%(funnel)s”, on their way to %(receivers)s: %(count)s.")
            if receivers
            else _("Records that Cancel stopped at “%(step)s” of “%(funnel)s”: %(count)s.")
        )
        said = {"step": step, "funnel": step.funnel, "receivers": ways.named(receivers), "count": count}
        return Consequence(STOPPED, step.pk, text % said, count, _("Send what Cancel stopped too"))


@dataclass
class Resumption:
    funnel: Funnel

    def consequences(self) -> Iterator[Consequence]:
        ways = Ways(Graph(self.funnel))
        ready = packets.at(ways.steps.values(), State.WAITING).filter(permit=Permit.RELEASED)
        text = _("Records that have waited at “%(step)s” of “%(funnel)s” will go to %(receivers)s: %(count)s.")
        for step_id, count in ready.values_list("processor_id").annotate(Count("pk")).order_by("processor_id"):
            receivers = ways.unapproved_from(step_id)
            if receivers and self.funnel.paused:
                said = {"step": ways.steps[step_id], "funnel": self.funnel, "receivers": ways.named(receivers)}
                yield Consequence("resumed", step_id, text % {**said, "count": count})


@dataclass
class Archiving:
    funnel: Funnel

    def consequences(self) -> Iterator[Consequence]:
        count = packets.at(self.funnel.processors.present(), *UNFINISHED, State.QUEUED).count()
        if count:
            text = _("Records that stay unfinished in “%(funnel)s” for as long as it is archived: %(count)s.")
            yield Consequence("archived", self.funnel.pk, text % {"funnel": self.funnel, "count": count})


@dataclass
class Approval:
    chosen: Packets
    # Tells several funnels' apart in one question.
    subject: int = 0

    def consequences(self) -> Iterator[Consequence]:
        count = packets.outdated(self.chosen).count()
        if count:
            text = _("Records that are outdated, since a newer revision has arrived: %(count)s.")
            yield Consequence(OUTDATED, self.subject, text % {"count": count}, count, _("Send the outdated ones too"))


@dataclass
class Reprocessing:
    entries: Entries

    def consequences(self) -> Iterator[Consequence]:
        count = queue.edited_at_receiver(self.entries).count()
        if count:
            text = _(
                "Records that someone has changed at the receiver, where sending them again overwrites that change: "
                "%(count)s."
            )
            yield Consequence(OVERWRITES, 0, text % {"count": count}, count, _("Overwrite those changes"))
        count = queue.outdated(self.entries).count()
        if count:
            text = _("Entries that are outdated, since a newer revision has passed their step: %(count)s.")
            yield Consequence(OUTDATED, 0, text % {"count": count}, count, _("Send the outdated ones too"))
