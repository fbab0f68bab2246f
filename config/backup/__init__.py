"""Backups: one archive that either database, and every later release, can restore."""
