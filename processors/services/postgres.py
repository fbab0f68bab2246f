from django.utils.translation import gettext_lazy as _

from processors.databases.session import Session
from processors.services.database import Database, DatabaseForm
from processors.services.forms import port_field


class PostgresForm(DatabaseForm):
    port = port_field(5432)


class Postgres(Database):
    name = "postgres"
    title = _("PostgreSQL database")
    help = _("A database that Sluice reads, and writes to if you let it.")
    form = PostgresForm

    @property
    def dialect(self) -> type[Session]:
        from processors.databases.postgres import PostgresSession

        return PostgresSession
