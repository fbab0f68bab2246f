"""A record's whole trace: its stops, each with what people did there, how it was decided, and its calls."""

from dataclasses import dataclass
from datetime import datetime

from django.utils import timezone

from funnels import trace
from funnels.models import Packet, Permit, Reach, Record, Run, State
from reliability.evidence import acts, calls, decisions
from reliability.evidence.acts import Act, Verb
from reliability.evidence.past import Past
from storage import bulk


@dataclass
class Told:
    stop: trace.Stop
    acts: list[Act]
    decision: decisions.Decision | None
    calls: list[tuple[datetime, calls.Call]]
    # None once retention has removed it.
    run: Run | None


def of_record(record: Record) -> list[Told]:
    trail = trace.trail_of(record)
    done = acts.of_trail(record, trail)
    called, past = calls.of_record(record), Past(record.funnel)
    run_ids = {packet.run_id for packet in trail if packet.run_id}
    runs = {run.pk: run for run in Run.objects.filter(pk__in=bulk.among(run_ids)).select_related("user")}
    # By packet id, the whole-funnel run that took it or a packet before it along.
    sweeps: dict[int | None, Act | None] = {}
    told = []
    for stop in trace.stops(record, trail, acts.corrections(done)):
        packet, own = stop.packet, list(done.get(stop.packet.pk, []))
        run = runs.get(packet.run_id or 0)
        sweep = sweeps[packet.pk] = _sweep(own, run, sweeps.get(packet.parent_id))
        if not any(act.verb in acts.RELEASES for act in own):
            own = _unnoted_release(packet, past, sweep) + own
        if stop.replay:
            who = stop.replay.user.get_username() if stop.replay.user else ""
            own = [Act(Verb.REPLAY, who, stop.replay.asked_at, stop.replay.reason), *own]
        # A run works with the settings that it began with.
        settings_of = (run.started_at if run else None) or packet.finished_at or packet.created_at
        told.append(Told(stop, own, decisions.of_stop(stop, past, settings_of), called.get(packet.pk, []), run))
    return told


def _sweep(own: list[Act], run: Run | None, inherited: Act | None) -> Act | None:
    noted = [act for act in own if act.verb == Verb.RUN_WHOLE]
    if noted:
        return noted[-1]
    if inherited or not (run and run.reach == Reach.WHOLE):
        return inherited
    return Act(Verb.RUN_WHOLE, run.user.get_username() if run.user else "", run.queued_at)


def _unnoted_release(packet: Packet, past: Past, sweep: Act | None) -> list[Act]:
    """How it came to pass a Manual step, where nobody released it by name."""
    step = packet.processor
    if packet.permit != Permit.RELEASED or packet.state == State.REPLACED or packet.parent_id is None:
        return []
    if not past.was_manual(step, packet.created_at):
        return []
    version = past.made_auto(step, packet.created_at, packet.finished_at or timezone.now())
    if version:
        return [Act(acts.MADE_AUTO, version.author, version.created_at)]
    return [sweep] if sweep else []
