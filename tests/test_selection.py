"""If the rule stopped recognising a database test, CI would pass without running it on PostgreSQL."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.selection import ABOUT_SOMETHING_ELSE, STILL_ON_BOTH, for_a_second_database, runs_on_each_database


def test_a_test_that_drives_sluice_runs_on_each_database(sluice, request):
    assert runs_on_each_database(request.node)


@pytest.mark.django_db
def test_so_does_one_with_only_the_marker(request):
    assert runs_on_each_database(request.node)


@pytest.mark.skipif(False, reason="stands for a test of one database")
def test_so_does_one_that_may_be_skipped(request):
    assert runs_on_each_database(request.node)


def test_one_without_a_database_runs_once(request):
    assert not runs_on_each_database(request.node)


def test_later_cases_and_those_about_something_else_run_on_it_only_in_a_thorough_run(sluice, request):
    asked = {name: getattr(request.node, name) for name in ("get_closest_marker", "fixturenames", "module")}
    names = ["new.py::test_a[1]", "new.py::test_a[2]", "new.py::test_b[1]", "tests/jobs/test_scans.py::test_it"]
    items = [SimpleNamespace(nodeid=name, **asked) for name in [*names, STILL_ON_BOTH[0]]]
    assert for_a_second_database(items) == items[::2]
    assert for_a_second_database(items, thorough=True) == items


def test_each_that_is_named_exists():
    root = Path(__file__).parent.parent
    files = {str(path.relative_to(root)): path for path in root.glob("tests/**/test_*.py")}
    for start in (*ABOUT_SOMETHING_ELSE, *STILL_ON_BOTH):
        file, _, name = start.partition("::")
        assert any(f"def {name}" in path.read_text() for each, path in files.items() if each.startswith(file)), start
