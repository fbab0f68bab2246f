"""Users, and signing in: a forgotten password, the second step, and an administrator's help with both."""
