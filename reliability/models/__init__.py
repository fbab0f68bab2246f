from reliability.models.alerts import Contact, Incident, Mark, Message
from reliability.models.ledger import IdempotencyKey
from reliability.models.queue import Action, QueueEntry
from reliability.models.reports import DailyReport

__all__ = ["Action", "Contact", "DailyReport", "IdempotencyKey", "Incident", "Mark", "Message", "QueueEntry"]
