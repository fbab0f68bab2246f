"""A fresh installation with `serve` running, and a direct line to its database to watch it by."""

import atexit
import http.client
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import psycopg

from tests.benchmarks import leads
from tests.driver import funnel_document
from tests.fakes.smtp import free_port
from tests.processes import MANAGE, Process, descendants, wait_for

A_FILE = 200_000
ROOT = Path(MANAGE[1]).parent


def _create_database(postgres, original="template1"):
    name = f"bench_{uuid.uuid4().hex}"
    with psycopg.connect(postgres.url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name} TEMPLATE {original}")
        # What the last measure left unwritten would be charged to this one.
        server.execute("CHECKPOINT")
    return name


def _url(postgres, name):
    return f"{postgres.url.rpartition('/')[0]}/{name}"


@contextmanager
def new_database(postgres, original="template1"):
    """Yields its URL. It is dropped afterwards, or the next measure would pay for its vacuuming."""
    name = _create_database(postgres, original)
    try:
        yield _url(postgres, name)
    finally:
        with psycopg.connect(postgres.url, autocommit=True) as server:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")


@cache
def template(postgres, code):
    """A home and, on PostgreSQL, a database's name. They are migrated once, and copied for each installation."""
    home, name = Path(mkdtemp(prefix="sluice-bench-")), postgres and _create_database(postgres)
    atexit.register(shutil.rmtree, home)
    Site(home, postgres and _url(postgres, name), code).command("migrate")
    return home, name


@contextmanager
def installed(postgres, code=ROOT, apart=False):
    """On SQLite if `postgres` is None. `code` is a checkout; `apart` runs `serve --no-workers` and `work`."""
    home, original = template(postgres, code)
    with TemporaryDirectory(prefix="sluice-bench-") as folder, ExitStack() as stack:
        shutil.copytree(home, folder, dirs_exist_ok=True)
        site = Site(Path(folder), postgres and stack.enter_context(new_database(postgres, original)), code, apart)
        stack.callback(site.stop)
        site.start()
        site.db = (
            psycopg.connect(site.env["DATABASE_URL"], autocommit=True)
            if postgres
            else sqlite3.connect(site.home / "sluice.sqlite3", isolation_level=None, check_same_thread=False)
        )
        stack.callback(site.db.close)
        yield site


class Service(Process):
    """A command that keeps running, from the site's own checkout."""

    def __init__(self, site, *arguments):
        self.log = site.home / f"{arguments[0]}.log"
        with self.log.open("w") as stream:
            program = [*site.manage, *arguments]
            self.popen = subprocess.Popen(program, cwd=site.code, env=site.env, stdout=stream, stderr=stream)


class Site:
    def __init__(self, home, database_url, code=ROOT, apart=False):
        self.home, self.port, self.code, self.apart = home, free_port(), code, apart
        self.manage, self.services = [sys.executable, str(code / "manage.py")], []
        self.env = {
            **os.environ,
            "DJANGO_SETTINGS_MODULE": "config.settings",
            "DATABASE_URL": database_url or "",
            "SLUICE_HOME": str(home),
            # The release's workers must not find today's code.
            "PYTHONPATH": str(code),
            # An installation has its code compiled. Compiling at each start costs time and memory.
            "PYTHONDONTWRITEBYTECODE": "",
        }

    def start(self):
        """Returns the seconds until `/health` said that the workers run."""
        began = time.perf_counter()
        self.server = Service(self, "serve", "--port", str(self.port), *(["--no-workers"] if self.apart else []))
        self.services = [self.server]
        if self.apart:
            wait_for(lambda: "Sluice is at" in self.server.output)
            self.services.append(Service(self, "work"))
        wait_for(self._is_ready)
        return time.perf_counter() - began

    def _is_ready(self):
        for service in self.services:
            assert service.popen.poll() is None, service.output
        with suppress(OSError):
            (line := self.line()).request("GET", "/health")
            return line.getresponse().status == 200

    def stop(self):
        with ExitStack() as stack:
            for service in self.services:
                stack.callback(service.stop)

    def line(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)

    def command(self, *arguments):
        return subprocess.check_output([*self.manage, *map(str, arguments)], cwd=self.code, env=self.env, text=True)

    def inside(self, name, *arguments):
        """What a function of `tests.benchmarks.inside` returns, called in a process of this installation."""
        program = [sys.executable, "-m", "tests.benchmarks.inside", name, *map(str, arguments)]
        return json.loads(subprocess.check_output(program, env=self.env))

    def load(self, slug, *processors, **options):
        path = self.home / "funnel.json"
        path.write_text(json.dumps(funnel_document(*processors, slug=slug, **options)))
        self.command("import_funnel", path)

    def load_file(self, slug, count, steps=None, make=leads.lead, **options):
        """A funnel with `count` leads in its files, each of which is well under the limit of 200 MB."""
        for start in range(0, count, A_FILE):
            path = self.home / "files" / f"{slug}-{start:07}.csv"
            leads.write_csv(path, range(start, min(start + A_FILE, count)), make)
            os.utime(path, (time.time() - 60,) * 2)
        source = {"name": "file", "kind": "file", "config": {"path": f"{slug}-*.csv", "key": "{{ id }}"}}
        self.load(slug, source, *(steps or leads.steps(slug)), **options)

    def load_hook(self, slug):
        """Returns the path to post to."""
        token = uuid.uuid4().hex
        source = {"name": "form", "kind": "webhook", "config": {"token": token, "key": "{{ id }}"}}
        self.load(slug, source, *leads.steps(slug))
        return f"/hooks/{token}"

    def value(self, query):
        return self.db.execute(query).fetchall()[0][0]

    def newest_key(self):
        """Of the row that was last added to any table."""
        return self.value('SELECT (SELECT "key" FROM processors_row ORDER BY id DESC LIMIT 1)')

    def rows(self):
        """How many have been through all three steps."""
        return self.value('SELECT count(*) FROM processors_row WHERE data LIKE \'%"email":"lead%\'')

    def database_megabytes(self):
        if self.env["DATABASE_URL"]:
            return self.value("SELECT pg_database_size(current_database())") / 1e6
        return self.value("PRAGMA page_count") * self.value("PRAGMA page_size") / 1e6

    def is_busy(self, slug):
        of_funnel = f"funnel_id = (SELECT id FROM funnels_funnel WHERE slug = '{slug}')"
        return self.value(f"SELECT count(*) FROM funnels_run WHERE status IN ('queued', 'running') AND {of_funnel}")

    def run(self, slug, processor=None):
        """Start the funnel, and return the seconds from its first run's start to its last one's end."""
        newest = self.value("SELECT coalesce(max(id), 0) FROM funnels_run")
        self.command("run_funnel", slug)
        wait_for(lambda: not self.is_busy(slug), 3600)
        runs = json.loads(self.command("runs", slug, "--json"))
        runs = [run for run in runs if run["id"] > newest and processor in (None, run["processor"])]
        assert {run["status"] for run in runs} == {"succeeded"}, runs
        began, ended = min(run["started_at"] for run in runs), max(run["finished_at"] for run in runs)
        return (datetime.fromisoformat(ended) - datetime.fromisoformat(began)).total_seconds()

    def check(self, slug, count):
        """Every lead is accounted for, and those with an amount are in the table."""
        wait_for(lambda: not self.is_busy(slug), 600)
        days = self.db.execute("SELECT DISTINCT day FROM funnels_daytotal").fetchall()
        reports = [json.loads(self.command("reconcile", slug, "--date", day, "--json")) for (day,) in days]
        counted = [sum(each["counts"][line] for each in reports) for line in ("received", "delivered", "filtered")]
        assert counted == [count, leads.kept(count), count - leads.kept(count)], reports
        in_table = f"table_id = (SELECT id FROM processors_table WHERE name = '{slug}')"
        assert self.value(f"SELECT count(*) FROM processors_row WHERE {in_table}") == leads.kept(count)

    def processes(self):
        return [pid for each in self.services for pid in (each.popen.pid, *descendants(each.popen.pid))]

    def _proc_texts(self, file):
        texts = []
        for pid in self.processes():
            # A worker may be replaced at this very moment.
            with suppress(FileNotFoundError, ProcessLookupError):
                texts.append(Path(f"/proc/{pid}/{file}").read_text())
        return texts

    def megabytes(self, file, line):
        """For each of its processes, a figure from /proc. One that has just ended has none."""
        texts = self._proc_texts(file)
        return [int(text.partition(f"\n{line}:")[2].split()[0]) / 1024 for text in texts if f"\n{line}:" in text]

    def cpu_seconds(self):
        """With that of the workers which have since been replaced."""
        stats = [text.rpartition(")")[2].split() for text in self._proc_texts("stat")]
        return sum(int(ticks) for each in stats for ticks in each[11:15]) / os.sysconf("SC_CLK_TCK")
