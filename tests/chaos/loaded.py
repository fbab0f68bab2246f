"""Commands in a process that has already loaded Sluice. A short run would spend most of its time starting them."""

import io
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager

import django
from django.core.management import call_command
from django.db import connection


def output_of(*arguments):
    """Its standard output alone: a replay warns if it meets records that are still on their way."""
    with closing(connection), io.StringIO() as out:
        call_command(*map(str, arguments), stdout=out)
        return out.getvalue()


@contextmanager
def commands_with(environment):
    """Gives a function like `output_of`, for another database than the test's own."""
    spawning = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawning, _load, [environment]) as process:
        yield lambda *arguments: process.submit(output_of, *arguments).result()


def _load(environment):
    os.environ.clear()
    os.environ.update(environment)
    django.setup()
