"""PostgreSQL's dialect, through psycopg."""

import os
import re
import socket
import ssl
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import tzinfo
from typing import Any

import psycopg

from processors.databases.columns import Column, Family, decimal_bounds, whole_bounds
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
from processors.net import deadlines, network
from processors.paths import Data
from processors.templates import as_text
from storage.text import parse

# libpq gives no code for a refusal at sign-in.
_REFUSED = re.compile(r'authentication failed|pg_hba|no password|role ".*" (does not exist|is not permitted)')
# Too many rows, bad data, a constraint, a view's check, and a value too large for its index.
_ROW_ERRORS = ("21", "22", "23", "44", "54000")
# A trigger's RAISE may give any code, and a row policy that of a missing right.
# So these are known by the server's function that reported them.
_ROW_CHECKING_FUNCTIONS = ("exec_stmt_raise", "ExecWithCheckOptions")
_BITS = {"int2": 16, "int4": 32, "int8": 64}
_FAMILIES: dict[str, Family] = {
    **dict.fromkeys(("text", "varchar", "bpchar", "citext", "name"), "text"),
    **dict.fromkeys(("numeric", "money", "float4", "float8"), "decimal"),
    **dict.fromkeys(("json", "jsonb"), "json"),
    **dict.fromkeys(_BITS, "integer"),
    "bool": "boolean",
    "date": "date",
    "timestamp": "datetime",
    "timestamptz": "instant",
    "time": "time",
    "uuid": "uuid",
    "bytea": "binary",
}
# A domain is followed down to the type that it stands on.
_COLUMNS = """
    WITH RECURSIVE typed AS (
        SELECT attnum, atttypid AS type, atttypmod AS modifier FROM pg_attribute WHERE attrelid = $1 AND attnum > 0
        UNION ALL
        SELECT attnum, typbasetype, typtypmod FROM typed JOIN pg_type t ON t.oid = type WHERE typtype = 'd'
    )
    SELECT attname, format_type(atttypid, atttypmod), typname, typcategory::text, format_type(type, -1), modifier,
        NOT attnotnull, atthasdef OR attidentity <> '', attidentity = 'a' OR attgenerated <> '',
        EXISTS (
            SELECT FROM pg_index WHERE indrelid = attrelid AND indisunique AND indisvalid AND indpred IS NULL
                AND indnkeyatts = 1 AND indkey[0] = attnum
        )
    FROM typed JOIN pg_type t ON t.oid = type AND typtype <> 'd' JOIN pg_attribute USING (attnum)
    WHERE attrelid = $1 AND has_column_privilege(attrelid, attnum, 'SELECT') ORDER BY attnum
"""


class _Connection(psycopg.Connection[Any]):
    """Hangs up on a server that has gone silent. TCP alone would not notice behind a proxy."""

    silence_seconds = float(CONNECT_SECONDS)

    def wait(self, *arguments: Any, **options: Any) -> Any:
        with deadlines.after(self.silence_seconds, self._hang_up):
            return super().wait(*arguments, **options)

    def _hang_up(self) -> None:
        with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(self.pgconn.socket)) as duplicate:
            duplicate.shutdown(socket.SHUT_RDWR)


class PostgresSession(Session):
    quotes_and_comments = re.compile(
        r"""(?P<quoted>(?<!\w)[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|(?<![\w$])(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag))"""
        r"|(?P<comment>--[^\n]*|/\*.*?\*/)",
        re.DOTALL,
    )
    errors = (psycopg.Error,)

    def __init__(self, config: dict[str, Any], zone: tzinfo, *, writes: bool) -> None:
        super().__init__(config, zone, writes=writes)
        with _trust(config) as trust:
            # Nothing is prepared: a pooler may give each transaction another connection.
            self._connection = _Connection.connect(
                **_options(config), **trust, cursor_factory=psycopg.RawCursor, prepare_threshold=None
            )
        self._connection.silence_seconds = config["timeout"] + GRACE_SECONDS
        self._connection.read_only = not writes
        if writes:
            self._connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED

    @staticmethod
    def failure(error: Any) -> Failure:
        said = "PostgreSQL: " + (error.diag.message_primary or str(error))
        code = error.sqlstate or ""
        if not code and _REFUSED.search(said):
            return CredentialsRefused(said)
        if code == "23505":
            return Conflict(said)
        if code.startswith(_ROW_ERRORS) or error.diag.source_function in _ROW_CHECKING_FUNCTIONS:
            return Invalid(said)
        if isinstance(error, psycopg.DataError | psycopg.errors.AssertFailure):
            return Invalid(said)
        is_temporary = isinstance(error, psycopg.OperationalError | psycopg.errors.IdleInTransactionSessionTimeout)
        return Unavailable(said) if is_temporary and "does not exist" not in said else Broken(said)

    @property
    def server(self) -> str:
        return f"PostgreSQL {self._connection.info.parameter_status('server_version')}"

    def begin(self) -> None:
        limit = f"{self.config['timeout']}s"
        settings = {"statement_timeout": limit, "TimeZone": getattr(self.zone, "key", "UTC")}
        if self.writes:
            # A frozen worker must neither keep its locks nor commit when it wakes.
            settings |= {"idle_in_transaction_session_timeout": limit, "extra_float_digits": "1", "bytea_output": "hex"}
        calls = ", ".join(f"set_config('{name}', ${number}, true)" for number, name in enumerate(settings, 1))
        self._run(f"SELECT {calls}", list(settings.values()))

    def commit(self) -> None:
        self._connection.commit()

    def rollback(self) -> None:
        self._connection.rollback()

    def close(self) -> None:
        self._connection.close()

    def _run(self, statement: str, values: Sequence[Any]) -> Any:
        return self._connection.execute(statement, values)

    def placeholder(self, number: int) -> str:
        return f"${number}"

    def column_names(self, query: Query) -> list[str]:
        # The server refuses to declare a cursor over anything but one statement.
        with psycopg.RawServerCursor(self._connection, "columns") as cursor:
            cursor.execute(f"SELECT * FROM {_subquery(query)}", _texts(query))
            return [column.name for column in cursor.description or []]

    def first_rows(self, query: Query, most: int) -> list[Data]:
        # With a bound value, the server takes only one statement. Its own JSON has exact numbers and ISO dates.
        values = [*_texts(query), most]
        select = f"SELECT row_to_json(found.*)::text, found.* FROM {_subquery(query)} LIMIT ${len(values)}"
        result = self._run(select, values).pgresult
        refuse_repeated([result.fname(index).decode() for index in range(1, result.nfields)])
        return [parse(result.get_value(index, 0)) for index in range(result.ntuples)]

    def greatest(self, query: Query, column: str) -> Any:
        name = f"found.{_quote(column)}"
        select = f"SELECT {name} AS value FROM {_subquery(query)} WHERE {name} IS NOT NULL ORDER BY 1 DESC LIMIT 1"
        return next((row["value"] for row in self.first_rows(Query(select, query.values), 1)), None)

    def rows_by_key(self, query: Query, key: str, after: str | None, size: int) -> Generator[Row, None, None]:
        name, values, rest = f"found.{_quote(key)}", _texts(query), ""
        if after is not None:
            values, rest = [*values, after], f"WHERE {name} > ${len(values) + 1}"
        order = f"ORDER BY {name} NULLS FIRST"
        # Keys that are spelt differently may still be equal, as 1.0 and 1.00 are.
        cells = f"{name}::text, row_to_json(found.*)::text, dense_rank() OVER ({order})"
        with psycopg.RawServerCursor(self._connection, "rows") as cursor:
            cursor.itersize = size
            for text, data, tie in cursor.execute(f"SELECT {cells} FROM {_subquery(query)} {rest} {order}", values):
                yield Row(text, parse(data), text, tie)

    def describe(self, name: str) -> Table | None:
        quoted = ".".join(map(_quote, name.split(".", 1)))
        [number] = self._run("SELECT to_regclass($1)::oid", [quoted]).fetchone()
        if number is None:
            return None
        rows = self._run(_COLUMNS, [str(number)]).fetchall()
        if not rows:
            # The server's refusal names the right that is missing.
            self._run(f"SELECT * FROM {quoted} LIMIT $1", [0])
        columns = {row[0]: _column(row) for row in rows}
        unique = frozenset(column_name for column_name, *_others, is_unique in rows if is_unique)
        return Table(name, quoted, columns, unique)

    def as_held(self, column: Column, texts: Cells) -> Cells:
        if column.family not in ("array", "other"):
            return texts
        given = "unnest($1::text[]) WITH ORDINALITY AS given(value, place)"
        select = f"SELECT to_jsonb(value::{column.cast})::text FROM {given} ORDER BY place"
        try:
            return [text for (text,) in self._run(select, [texts])]
        except psycopg.DataError as error:
            # The server names the type, and not the column. Several values are tried again one by one.
            raise column.refusal(texts[0], self.failure(error).message) from None

    def select(self, table: Table, columns: Sequence[Column], keys: Cells) -> list[Cells]:
        key = _quote(columns[0].name)
        cells = ", ".join([f"{key}::text", *map(_selected_as_text, columns[1:])])
        where = f"{key} = ANY($1::text[]::{columns[0].cast}[])"
        return [list(row) for row in self._run(f"SELECT {cells} FROM {table.quoted} WHERE {where}", [keys])]

    def insert(self, table: Table, columns: Sequence[Column], rows: Sequence[Cells]) -> None:
        names = ", ".join(_quote(column.name) for column in columns)
        values, given = _given(columns)
        self._run(f"INSERT INTO {table.quoted} ({names}) SELECT {', '.join(values)} FROM {given}", _by_column(rows))

    def update(self, table: Table, columns: Sequence[Column], rows: Sequence[Cells]) -> None:
        values, given = _given(columns)
        key, *changes = (f"{_quote(column.name)} = {value}" for column, value in zip(columns, values, strict=True))
        update = f"UPDATE {table.quoted} AS held SET {', '.join(changes)} FROM {given} WHERE held.{key}"
        self._run(update, _by_column(rows))


def _quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _subquery(query: Query) -> str:
    return f"(\n{query.text}\n) AS found"


def _texts(query: Query) -> list[Any]:
    """Text is bound without a type, so the server reads it as whatever the query compares it with."""
    return [None if value is None else as_text(value) for value in query.values]


def _given(columns: Sequence[Column]) -> tuple[list[str], str]:
    """Each column's value, and the rows that it is taken from. One array a column makes one statement of many rows."""
    numbers = range(1, len(columns) + 1)
    arrays = ", ".join(f"${number}::text[]" for number in numbers)
    names = ", ".join(f"c{number}" for number in numbers)
    values = [f"given.c{number}::{column.cast}" for number, column in enumerate(columns, 1)]
    return values, f"unnest({arrays}) AS given({names})"


def _by_column(rows: Sequence[Cells]) -> list[Cells]:
    return [list(cells) for cells in zip(*rows, strict=True)]


def _selected_as_text(column: Column) -> str:
    name = _quote(column.name)
    if column.family in ("array", "other"):
        return f"to_jsonb({name})::text"
    if column.family in ("date", "datetime", "instant"):
        # In ISO form, whatever the server's DateStyle.
        return f"to_jsonb({name}) #>> '{{}}'"
    return f"{name}::numeric::text" if column.cast == "numeric" else f"{name}::text"


def _column(row: Sequence[Any]) -> Column:
    name, shown, base, category, cast, modifier, nullable, has_default, generated, _unique = row
    family = _FAMILIES.get(base, "array" if category == "A" else "other")
    column = Column(name, shown, family, nullable, has_default, generated, cast="numeric" if base == "money" else cast)
    if base in _BITS:
        return replace(column, scale=0, bounds=whole_bounds(_BITS[base]))
    if family in ("datetime", "instant", "time"):
        return replace(column, scale=6 if modifier < 0 else modifier)
    # A type's modifier is its length, or its precision and scale, plus four.
    if base in ("varchar", "bpchar") and modifier >= 4:
        return replace(column, length=modifier - 4)
    if base == "numeric" and modifier >= 4:
        precision, scale = divmod(modifier - 4, 2**16)
        # A greater one stands for a negative scale, which is left to the server.
        if scale <= 1000:
            return replace(column, scale=scale, bounds=decimal_bounds(precision, scale))
    return column


@contextmanager
def _trust(config: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The option that names the trusted certificates. libpq takes them only as a file."""
    has_own_file = "PGSSLROOTCERT" in os.environ or os.path.exists(os.path.expanduser("~/.postgresql/root.crt"))
    if config["ca_certificate"]:
        with tempfile.NamedTemporaryFile("w", suffix=".pem") as file:
            print(config["ca_certificate"], file=file, flush=True)
            yield {"sslrootcert": file.name}
    elif config["security"] == "verify-full" and not has_own_file:
        # The driver brings its own OpenSSL, which may look for the system's store in the wrong place.
        yield {"sslrootcert": ssl.get_default_verify_paths().cafile or "system"}
    else:
        yield {}


def _options(config: dict[str, Any]) -> dict[str, Any]:
    addresses = network.allowed_addresses(config["host"], config["port"])
    return {
        "host": ",".join([config["host"]] * len(addresses)),
        "hostaddr": ",".join(addresses),
        "port": config["port"],
        "dbname": config["database"],
        "user": config["username"],
        "password": config["password"],
        # Or libpq would offer the passwords and certificate of the account that Sluice runs under.
        "passfile": os.path.join(os.devnull, "none"),
        "sslcertmode": "disable",
        "sslmode": config["security"],
        "connect_timeout": min(CONNECT_SECONDS, config["timeout"]),
        "tcp_user_timeout": 60_000,
        "keepalives_idle": 30,
        "client_encoding": "utf8",
        "application_name": "Sluice",
    }
