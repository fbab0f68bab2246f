from reliability.models.alerts import Contact, Incident, Mark, Message
from reliability.models.evidence import Attempt, PastValue, Purpose
from reliability.models.ledger import IdempotencyKey
from reliability.models.queue import Action, QueueEntry
from reliability.models.reports import DailyReport
from reliability.models.two_way import SeenRow, WrittenRow

__all__ = [
    "Action",
    "Attempt",
    "Contact",
    "DailyReport",
    "IdempotencyKey",
    "Incident",
    "Mark",
    "Message",
    "PastValue",
    "Purpose",
    "QueueEntry",
    "SeenRow",
    "WrittenRow",
]
