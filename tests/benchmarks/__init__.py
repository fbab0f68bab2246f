"""`make bench`: Sluice as users run it, beside the bare drivers, its last release and two peers."""
