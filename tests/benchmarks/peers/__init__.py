"""Other systems that do the same three steps. The modules named for them run in the peers' own venv."""
