"""Which migrations a database has had, and the id counters of its tables."""

from collections.abc import Collection, Iterable, Mapping

from django.core.exceptions import ImproperlyConfigured
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder
from django.utils.translation import gettext as _

from storage.bulk import Model

# An app's label, and the name of one of its migrations.
Migration = tuple[str, str]


class NewerDatabase(ImproperlyConfigured):
    pass


def applied() -> list[Migration]:
    return sorted(MigrationRecorder(connection).applied_migrations())


def unknown(migrations: Iterable[Migration]) -> list[str]:
    """Those that this release does not have."""
    on_disk = MigrationLoader(None).disk_migrations
    known = {*on_disk, *(tuple(old) for each in on_disk.values() for old in each.replaces)}
    return [".".join(migration) for migration in migrations if migration not in known]


def refuse_newer() -> None:
    if strange := unknown(applied()):
        message = _(
            "The database is from a newer release of Sluice: it has the migration %(name)s. "
            "Install that release, or restore an older backup into an empty database."
        )
        raise NewerDatabase(message % {"name": strange[0]})


def is_behind() -> bool:
    """Whether the database has been set up, but lacks some of this release's migrations."""
    loader = MigrationLoader(connection)
    return bool(loader.applied_migrations) and not set(loader.graph.leaf_nodes()) <= set(loader.applied_migrations)


def models_after(migrations: Collection[Migration]) -> dict[str, Model]:
    """The models as those migrations left them, by table."""
    loader = MigrationLoader(None)
    state = loader.project_state([each for each in migrations if each in loader.graph.nodes])
    models = state.apps.get_models(include_auto_created=True)
    return {model._meta.db_table: model for model in models if model._meta.managed and not model._meta.proxy}


def last_ids() -> dict[str, int]:
    """The highest id that each table has handed out. Its row may be gone, while others still name it."""
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            cursor.execute("SELECT 1 FROM sqlite_master WHERE name = 'sqlite_sequence'")
            if not cursor.fetchall():
                return {}
            cursor.execute("SELECT name, seq FROM sqlite_sequence")
        else:
            cursor.execute(
                "SELECT owner.relname, coalesce(pg_sequence_last_value(counter.oid), 0) FROM pg_class counter "
                "JOIN pg_depend ON objid = counter.oid AND classid = 'pg_class'::regclass AND deptype IN ('a', 'i') "
                "JOIN pg_class owner ON owner.oid = refobjid "
                "WHERE counter.relkind = 'S' AND pg_table_is_visible(owner.oid) "
                "AND pg_has_role(owner.relowner, 'USAGE')"
            )
        return dict(cursor.fetchall())


def skip_ids(used: Mapping[str, int]) -> None:
    """Make each table's next id higher than the one given. A counter never goes back."""
    current, tables = last_ids(), connection.introspection.table_names()
    with connection.cursor() as cursor:
        for table, last in used.items():
            if table not in tables or last <= current.get(table, 0):
                continue
            if connection.vendor == "sqlite":
                cursor.execute("DELETE FROM sqlite_sequence WHERE name = %s", [table])
                cursor.execute("INSERT INTO sqlite_sequence (name, seq) VALUES (%s, %s)", [table, last])
                continue
            for sequence in connection.introspection.get_sequences(cursor, table):
                cursor.execute("SELECT setval(%s, %s)", [connection.ops.quote_name(sequence["name"]), last])
