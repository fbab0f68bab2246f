"""How people sign in: lock-outs, forgotten passwords and the second step. Its pages are in `config.admin.people`."""
