"""The dialect of MySQL and MariaDB, through PyMySQL."""

import re
import socket
import ssl
from collections.abc import Generator, Sequence
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any

import pymysql
from django.utils import timezone as clock
from django.utils.translation import gettext as _
from pymysql.constants import ER, FIELD_TYPE

from processors.databases import mysql_values
from processors.databases.columns import Column
from processors.databases.pool import IDLE_SECONDS
from processors.databases.session import (
    CONNECT_SECONDS,
    GRACE_SECONDS,
    Cells,
    Query,
    Row,
    Session,
    Table,
    refuse_repeated,
)
from processors.failures import Broken, Conflict, CredentialsRefused, Failure, Invalid, Unavailable
from processors.net import network, routes
from processors.paths import Data

# Access denied, a host that is not let in, an expired password, a locked account, and a demand for TLS.
_REFUSED = {1044, 1045, 1130, 1698, 1820, 1862, 3118, 3159, 4151}
# Too many connections, a full disk, a shutdown, a lock, a deadlock, a kill, and the time limits.
_TEMPORARY = {1021, 1040, 1041, 1053, 1114, 1203, 1205, 1213, 1226, 1317, 1927, 1969, 3024, 4031}
# A value too large to send, cut, misread or in another character set; no default; a trigger's SIGNAL; a CHECK.
_ROW_ERRORS = {1153, 1265, 1271, 1364, 1366, 1525, 1644, 3819, 3854, 3988}
# The query itself is wrong, though the server gives these the same SQLSTATE as a row's errors.
_QUERY_ERRORS = {ER.NON_UNIQ_ERROR, ER.WRONG_NUMBER_OF_COLUMNS_IN_SELECT, ER.OPERAND_COLUMNS}
# The server has cut or misread a value, and gone on.
_CHANGED_VALUE = {1260, 1264, 1265, 1292, 1300, 1301, 1366, 1411, 1525, 1977}
_TLS_NOT_OFFERED = 2026
# These sort as their text compares. A text key sorts by its bytes, since a collation takes unlike keys for equal.
_NUMBERS = {*mysql_values.WHOLE_TYPES, FIELD_TYPE.NEWDECIMAL}
_TIMES = {FIELD_TYPE.DATE, FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP}
# The server goes through a CASE from its start for every row.
_ROWS_PER_UPDATE = 100
_PAGES_PER_SELECT = 5


class MysqlSession(Session):
    quotes_and_comments = re.compile(
        r"""(?P<quoted>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`)|(?P<comment>(?:--\s|#)[^\n]*|/\*.*?\*/)""",
        re.DOTALL,
    )
    errors = (pymysql.MySQLError,)

    def __init__(self, config: dict[str, Any], zone: tzinfo, *, writes: bool) -> None:
        super().__init__(config, zone, writes=writes)
        # Most servers know no zone by name.
        self._offset = timezone(clock.now().astimezone(zone).utcoffset() or timedelta())
        self._connection = _connect(config)
        try:
            self._set_up()
        except BaseException:
            self.close()
            raise

    def _set_up(self) -> None:
        seconds = self.config["timeout"]
        settings: dict[str, Any] = {
            "time_zone": datetime(2000, 1, 1, tzinfo=self._offset).isoformat()[-6:],
            "innodb_lock_wait_timeout": seconds,
            "lock_wait_timeout": seconds,
        }
        is_mariadb = self.server.startswith("MariaDB")
        settings |= {"max_statement_time": seconds} if is_mariadb else {"max_execution_time": 1000 * seconds}
        if self.writes:
            # A frozen worker must neither keep its locks nor commit when it wakes.
            settings["wait_timeout"] = seconds + IDLE_SECONDS
            settings["sql_mode"] = "STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,ERROR_FOR_DIVISION_BY_ZERO"
        self._run("SET SESSION " + ", ".join(f"{name} = %s" for name in settings), list(settings.values()))
        # READ COMMITTED locks no gaps, over which parts that are written at once would deadlock.
        self._run(f"SET SESSION TRANSACTION {'ISOLATION LEVEL READ COMMITTED' if self.writes else 'READ ONLY'}")

    @staticmethod
    def failure(error: Any) -> Failure:
        code, words = error.args if len(error.args) == 2 else (0, error)
        said, state = f"MySQL: {words}", getattr(error, "sqlstate", None) or ""
        if code in _REFUSED:
            return CredentialsRefused(said)
        if code == ER.DUP_ENTRY:
            return Conflict(said)
        if code == ER.DUP_FIELDNAME:
            return Broken(said + " " + _("Rename one with AS."))
        # In a clash of collations, COERCIBLE marks a bound value, so another value might pass.
        if code in _ROW_ERRORS or state.startswith(("21", "22", "23", "45")) or "COERCIBLE" in said:
            return Broken(said) if code in _QUERY_ERRORS else Invalid(said)
        is_lost = code == 0 or (2000 <= code < 3000 and code != _TLS_NOT_OFFERED) or state.startswith("08")
        return Unavailable(said) if is_lost or code in _TEMPORARY else Broken(said)

    @property
    def server(self) -> str:
        version = str(self._connection.get_server_info()).removeprefix("5.5.5-")
        return f"{'MariaDB' if 'MariaDB' in version else 'MySQL'} {version.partition('-')[0]}"

    def begin(self) -> None:
        """The first statement begins the transaction."""

    def commit(self) -> None:
        self._connection.commit()

    def rollback(self) -> None:
        self._connection.rollback()

    def close(self) -> None:
        if self._connection.open:
            self._connection.close()

    def _run(self, statement: str, values: Sequence[Any] = ()) -> Any:
        cursor = self._connection.cursor()
        cursor.execute(statement, list(values))
        return cursor

    def _ask(self, query: Query, cells: str = "", rest: str = "") -> Any:
        """Runs a person's query. With `cells`, it is the subquery `found` from which those are selected."""
        literals = {str(number): mysql_values.literal(value) for number, value in enumerate(query.values, 1)}
        text = query.text % literals
        cursor = self._connection.cursor()
        cursor.execute(f"SELECT {cells} FROM (\n{text}\n) AS found {rest}" if cells else text)
        warnings = self._connection.show_warnings() if cursor.warning_count else []
        for _level, code, words in warnings:
            if int(code) in _CHANGED_VALUE:
                raise Invalid(f"MySQL: {words}")
        return cursor

    def placeholder(self, number: int) -> str:
        return f"%({number})s"

    def query_text(self, text: str) -> str:
        return text.replace("%", "%%")

    def moment_text(self, moment: datetime) -> str:
        return moment.astimezone(self._offset).replace(tzinfo=None).isoformat(" ")

    def column_names(self, query: Query) -> list[str]:
        return list(self._types(query))

    def _types(self, query: Query) -> dict[str, int]:
        return {column[0]: column[1] for column in self._ask(query, "*", "LIMIT 0").description}

    def _data(self, description: Sequence[Any], cells: Sequence[Any]) -> Data:
        return {
            column[0]: mysql_values.as_json(cell, column[1], self._offset, self.zone)
            for column, cell in zip(description, cells, strict=False)
        }

    def first_rows(self, query: Query, most: int) -> list[Data]:
        # As a subquery with a LIMIT outside, it would lose its order.
        self._run("SET SESSION sql_select_limit = %s", [most])
        cursor = self._ask(query)
        refuse_repeated([column[0] for column in cursor.description or []])
        return [self._data(cursor.description, cells) for cells in cursor.fetchmany(most)]

    def greatest(self, query: Query, column: str) -> Any:
        cursor = self._ask(query, f"max(found.{_quote(column)}) AS value")
        return self._data(cursor.description, cursor.fetchone())["value"]

    def rows_by_key(self, query: Query, key: str, after: str | None, size: int) -> Generator[Row, None, None]:
        """In several selects. A streamed result could not be left early, and gives its warnings only at its end."""
        type_code = self._types(query)[key]
        name = f"found.{_quote(key)}"
        order = name if type_code in _NUMBERS | _TIMES else f"CAST({name} AS BINARY)"
        limit = size * _PAGES_PER_SELECT
        while True:
            rest = "" if after is None else f"WHERE {order} > {self._place_literal(after, type_code)}"
            place = name if order == name else f"HEX({order})"
            cursor = self._ask(query, f"found.*, {place}", f"{rest} ORDER BY {order} LIMIT {limit}")
            rows = [self._row(cursor.description[:-1], cells, key, type_code) for cells in cursor]
            if len(rows) < limit:
                yield from rows
                return
            # More rows may have the last one's key.
            whole = [row for row in rows if row.tie != rows[-1].tie]
            if not whole or whole[-1].place is None:
                limit *= 2
                continue
            yield from whole
            after = whole[-1].place

    def _row(self, description: Sequence[Any], cells: Sequence[Any], key: str, type_code: int) -> Row:
        data, place = self._data(description, cells), cells[-1]
        if type_code == FIELD_TYPE.TIMESTAMP:
            # With its offset, since a later session may have another.
            place = data[key]
        text = place if type_code in _NUMBERS or data[key] is None else str(data[key])
        return Row(text, data, place, place)

    def _place_literal(self, place: str, type_code: int) -> str:
        if type_code in _NUMBERS:
            return format(Decimal(place), "f")
        if type_code == FIELD_TYPE.TIMESTAMP and not place.startswith("0000"):
            place = self.moment_text(datetime.fromisoformat(place))
        return mysql_values.literal(place) if type_code in _TIMES else f"X'{bytes.fromhex(place).hex()}'"

    def describe(self, name: str) -> Table | None:
        *schema, short = name.split(".", 1)
        quoted = ".".join(_quote(part).replace("%", "%%") for part in [*schema, short])
        try:
            rows = self._run(f"SHOW COLUMNS FROM {quoted}").fetchall()
        except pymysql.MySQLError as error:
            if error.args[0] == ER.NO_SUCH_TABLE:
                return None
            raise
        self._refuse_without_transactions(name, schema[0] if schema else self.config["database"], short)
        columns = {row[0]: mysql_values.column(*row) for row in rows}
        return Table(name, quoted, columns, self._unique_columns(quoted))

    def _refuse_without_transactions(self, name: str, schema: str, short_name: str) -> None:
        engines = "information_schema.tables JOIN information_schema.engines USING (engine)"
        where = "table_schema = %s AND table_name = %s AND transactions <> 'YES'"
        for (engine,) in self._run(f"SELECT engine FROM {engines} WHERE {where}", [schema, short_name]):
            problem = _("The table “%(table)s” uses %(engine)s, which cannot undo a failed write. Use InnoDB.")
            raise Broken(problem % {"table": name, "engine": engine})

    def _unique_columns(self, quoted: str) -> frozenset[str]:
        keys: dict[str, list[str]] = {}
        for _table, non_unique, index, _place, column, *_rest in self._run(f"SHOW INDEX FROM {quoted}"):
            if non_unique == "0":
                keys.setdefault(index, []).append(column)
        return frozenset(names[0] for names in keys.values() if len(names) == 1)

    def _bound(self, column: Column, text: str | None) -> Any:
        """Numbers go as numbers: the server compares one with text as a float."""
        if text is None:
            return None
        if column.family in ("integer", "flag") or (column.family == "decimal" and column.bounds):
            return Decimal(text)
        if column.family == "instant":
            return self.moment_text(datetime.fromisoformat(text))
        return bytes.fromhex(text[2:]) if column.family == "binary" else text

    def _held(self, column: Column, cell: str | bytes | None) -> str | None:
        if isinstance(cell, bytes):
            return "\\x" + cell.hex() if column.family == "binary" else str(int.from_bytes(cell))
        if cell and column.family == "instant":
            return str(mysql_values.as_json(cell, FIELD_TYPE.TIMESTAMP, self._offset, UTC))
        return cell

    def select(self, table: Table, columns: Sequence[Column], keys: Cells) -> list[Cells]:
        select = f"SELECT {_names(columns)} FROM {table.quoted} WHERE {_names(columns[:1])} IN %s"
        rows = self._run(select, [[self._bound(columns[0], key) for key in keys]])
        return [[self._held(column, cell) for column, cell in zip(columns, row, strict=True)] for row in rows]

    def insert(self, table: Table, columns: Sequence[Column], rows: Sequence[Cells]) -> None:
        # Not ON DUPLICATE KEY UPDATE, which would overwrite another record's row over any unique column.
        values = [[self._bound(column, cell) for column, cell in zip(columns, row, strict=True)] for row in rows]
        self._run(f"INSERT INTO {table.quoted} ({_names(columns)}) VALUES {', '.join(['%s'] * len(rows))}", values)

    def update(self, table: Table, columns: Sequence[Column], rows: Sequence[Cells]) -> None:
        key = _names(columns[:1])
        for start in range(0, len(rows), _ROWS_PER_UPDATE):
            part = rows[start : start + _ROWS_PER_UPDATE]
            keys = [self._bound(columns[0], row[0]) for row in part]
            cases = " WHEN %s THEN %s" * len(part)
            changes, values = [], []
            for index, column in enumerate(columns[1:], 1):
                changes.append(f"{_names([column])} = CASE {key}{cases} END")
                for bound_key, row in zip(keys, part, strict=True):
                    values += [bound_key, self._bound(column, row[index])]
            self._run(f"UPDATE {table.quoted} SET {', '.join(changes)} WHERE {key} IN %s", [*values, keys])


def _quote(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _names(columns: Sequence[Column]) -> str:
    """For a statement with placeholders."""
    return ", ".join(_quote(column.name).replace("%", "%%") for column in columns)


def _connect(config: dict[str, Any]) -> Any:
    timeout = config["timeout"] + GRACE_SECONDS
    context = _tls(config)
    requires_tls = config["security"] != "prefer"
    encoders: Any = pymysql.converters.encoders
    connection: Any = pymysql.Connection(
        host=config["host"].strip("[]"),
        port=config["port"],
        database=config["database"],
        user=config["username"],
        # As text, the driver would encode it in Latin-1.
        password=config["password"].encode(),
        charset="utf8mb4",
        ssl=context if requires_tls else None,
        ssl_disabled=not requires_tls,
        # Cells come as the server's text, which is exact.
        conv=encoders,
        read_timeout=timeout,
        write_timeout=timeout,
        program_name="Sluice",
        defer_connect=True,
    )
    # The driver's own way to prefer TLS loads the system's certificates each time, though it checks none.
    connection.ssl, connection.ctx = True, context
    opened = network.connect(config["host"], config["port"], min(CONNECT_SECONDS, config["timeout"]))
    opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.connect(opened)
    return connection


def _tls(config: dict[str, Any]) -> ssl.SSLContext:
    if config["security"] == "verify-full":
        return routes.tls_context(config["ca_certificate"])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
