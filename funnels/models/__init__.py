from funnels.models.graph import Branch, Funnel, Link, Mode, Processor, Progress
from funnels.models.records import UNFINISHED, DayTotal, Packet, Permit, Reason, Record, State
from funnels.models.runs import Reach, Run, RunQuerySet, Status, Trigger
from funnels.models.versions import Version

__all__ = [
    "UNFINISHED",
    "Branch",
    "DayTotal",
    "Funnel",
    "Link",
    "Mode",
    "Packet",
    "Permit",
    "Processor",
    "Progress",
    "Reach",
    "Reason",
    "Record",
    "Run",
    "RunQuerySet",
    "State",
    "Status",
    "Trigger",
    "Version",
]
