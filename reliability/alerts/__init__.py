"""Rules find trouble, incidents gather it by cause, and the outbox tells people."""
