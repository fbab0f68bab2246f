"""Request, claim, work, settle, follow on, rescue. The database is the only truth: see docs/architecture.md."""
