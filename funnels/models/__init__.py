from funnels.models.graph import Branch, Funnel, Link, Mode, Processor, Progress
from funnels.models.memory import DeferredRow, PartList, SeenDelivery
from funnels.models.records import (
    GATHERING,
    NEEDING_A_PERSON,
    UNFINISHED,
    DayTotal,
    Packet,
    Permit,
    Reason,
    Record,
    State,
)
from funnels.models.replays import Replay, ReplaySlice
from funnels.models.runs import Reach, Run, RunQuerySet, Status, Trigger
from funnels.models.versions import Version

__all__ = [
    "GATHERING",
    "NEEDING_A_PERSON",
    "UNFINISHED",
    "Branch",
    "DayTotal",
    "DeferredRow",
    "Funnel",
    "Link",
    "Mode",
    "Packet",
    "PartList",
    "Permit",
    "Processor",
    "Progress",
    "Reach",
    "Reason",
    "Record",
    "Replay",
    "ReplaySlice",
    "Run",
    "RunQuerySet",
    "SeenDelivery",
    "State",
    "Status",
    "Trigger",
    "Version",
]
