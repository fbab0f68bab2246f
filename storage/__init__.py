"""What makes SQLite and PostgreSQL behave alike: bulk statements, locks and column types."""
