"""`make bench`: Sluice as users run it, beside the bare drivers and a peer."""
