"""A restore first builds the backup's empty tables, and Django takes seconds to work out the statements for that.

They are the same each time, so a process works them out once. Migrations that have rows to change always run.
"""

from django.db import connection

from config.backup import restoring

migrate = restoring._migrate
_statements = {}


def migrate_or_repeat(targets):
    if targets is None:
        migrate(None)
    elif known := _statements.get(tuple(targets)):
        with connection.cursor() as cursor:
            for statement, values in known:
                cursor.execute(statement, values)
    else:
        _statements[tuple(targets)] = _noted_while_migrating(targets)


def _noted_while_migrating(targets):
    noted = []

    def note(execute, statement, values, many, context):
        result = execute(statement, values, many, context)
        noted.append((statement, values))
        return result

    with connection.execute_wrapper(note):
        migrate(targets)
    return noted
