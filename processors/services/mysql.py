from django.utils.translation import gettext_lazy as _

from processors.databases.session import Session
from processors.services.database import Database, DatabaseForm
from processors.services.forms import port_field


class MysqlForm(DatabaseForm):
    port = port_field(3306)


class Mysql(Database):
    name = "mysql"
    title = _("MySQL or MariaDB database")
    help = _("A database that Sluice reads, and writes to if you let it.")
    form = MysqlForm

    @property
    def dialect(self) -> type[Session]:
        from processors.databases.mysql import MysqlSession

        return MysqlSession
