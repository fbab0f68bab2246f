"""A webhook into a sync funnel: stored first, then worked while the sender waits."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext as _

from funnels import admission, identity
from funnels.admission import Admitted
from funnels.models import UNFINISHED, Packet, Permit, Processor, Record, State, Trigger
from funnels.parcels import item_of
from funnels.transitions import Landing
from processors.contract import Arrival, Item
from processors.failures import FailureClass, Invalid
from processors.templates import local_time
from scheduling.engine import events, following, worker
from scheduling.engine.requests import Cause
from scheduling.triggers import replies, seats
from storage import turns
from storage.locks import Lock, locked
from storage.text import dumps

logger = logging.getLogger(__name__)
# A longer list is stored and left to the workers.
LONGEST_LIST = 10_000


@dataclass
class Answer:
    status: int
    body: dict[str, Any]
    # The webhook's own, which is sent in place of `body`.
    reply: replies.Reply | None = None

    def as_json(self) -> str:
        """As a member of the answer to a list."""
        if not self.reply:
            return dumps(self.body)
        return self.reply.text if self.reply.content_type == replies.JSON else dumps(self.reply.text)


def receive(source: Processor, arrivals: Sequence[Arrival]) -> Admitted:
    with seats.seat(source.funnel_id) as is_seated:
        return _work(source, arrivals) if is_seated else events.arrive(source, arrivals)


def _work(source: Processor, arrivals: Sequence[Arrival]) -> Admitted:
    with turns.urgent(), locked(Lock.FUNNEL, source.funnel_id):
        if not (source.is_auto and events.is_running(source.funnel)):
            return events.arrive(source, arrivals)
        run = following.open_inline(source, Cause(Trigger.EVENT), answers_sender=True)
        admitted = admission.admit(source, arrivals, Landing(caller=run.caller))
        if not admitted.parcels:
            run.delete()
            return admitted
    worker.run_inline(run)
    return admitted


def answer_to(arrival: Arrival, record_id: int, reply: str = "") -> Answer:
    """Knowing a key must not be enough to read a record, so a duplicate with other content gets only the status."""
    if Record.objects.filter(pk=record_id, content_hash=identity.content_hash(arrival.data)).exists():
        return answer(record_id, reply)
    outcome = answer(record_id)
    # An error's text may quote the record.
    told = {} if outcome.status == 200 else {name: value for name, value in outcome.body.items() if name != "error"}
    return Answer(outcome.status, {"stored": 0, "duplicates": 1, **told})


def answer(record_id: int, reply: str = "") -> Answer:
    """A record's present outcome, as an HTTP status and a body. `reply` is the template for a finished record."""
    related = ("processor__progress", "record", "holder")
    trail = list(Packet.objects.filter(record_id=record_id).select_related(*related).order_by("id"))
    for packet in trail:
        step, progress = packet.processor.name, packet.processor.progress
        if packet.state in (State.QUEUED, State.DIVERTED) and packet.errors:
            last = packet.errors[-1]
            status = 422 if last["failure"] == FailureClass.INVALID else 502
            return Answer(status, {"step": step, "failure": last["failure"], "error": last["error"]})
        if packet.state == State.WAITING and packet.permit == Permit.RELEASED and progress.fault:
            return Answer(502, {"step": step, "failure": progress.fault, "error": progress.fault_error})
    for packet in trail:
        if packet.state in UNFINISHED:
            return Answer(202, {"step": packet.processor.name, "state": packet.state})
    # A part that a join has taken is in its record's data.
    ends = [packet for packet in trail if not (packet.children or (packet.part and packet.partner_id))]
    last_steps = [packet for packet in ends if packet.state == State.DONE]
    finished = Answer(200, {packet.processor.name: packet.final_data for packet in last_steps})
    if not (reply and trail):
        return finished
    try:
        with local_time(trail[0].record.funnel.zone):
            finished.reply = replies.render(reply, _final_item(trail, last_steps))
    except Invalid as failure:
        # A record that was filtered out never got the fields that later steps add, and that is no fault.
        if last_steps:
            source = trail[0].processor
            logger.warning("The reply of “%s” in %s cannot be made.", source.name, source.funnel.slug)
            error = _("The record went through, but the reply cannot be made. %(cause)s") % {"cause": failure.message}
            return Answer(502, {"step": source.name, "failure": FailureClass.INVALID, "error": error})
    return finished


def _final_item(trail: list[Packet], last_steps: list[Packet]) -> Item:
    """The fields from the ends of all its branches. If it was split or filtered out, those it had at that step."""
    whole = [packet for packet in trail if not packet.part]
    ends = [packet for packet in last_steps if not packet.part] or whole[-1:]
    data = {name: value for packet in ends for name, value in packet.final_data.items()}
    record = trail[0].record
    return item_of(data, record.meta, record.key, record.revision, record.day.isoformat(), "")
