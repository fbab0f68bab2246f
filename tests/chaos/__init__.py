"""Real processes under fire, judged from the outside. `make chaos` runs it in full."""
