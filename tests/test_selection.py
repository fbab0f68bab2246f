"""If these rules went wrong, CI would pass without running a test on PostgreSQL, or without running it at all."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.selection import (
    ON_EACH_DATABASE,
    ONCE_IS_ENOUGH,
    for_a_first_database,
    for_a_second_database,
    uses_the_database,
)

PAGES = "tests/config/admin/test_roles.py"


def like(item, nodeid, **changes):
    asked = {name: getattr(item, name) for name in ("get_closest_marker", "fixturenames", "module")}
    return SimpleNamespace(nodeid=nodeid, **asked | changes)


def test_a_test_that_drives_sluice_uses_the_database(sluice, request):
    assert uses_the_database(request.node)


@pytest.mark.django_db
def test_so_does_one_with_only_the_marker(request):
    assert uses_the_database(request.node)


def test_one_without_a_database_runs_once(request):
    assert for_a_second_database([request.node], thorough=True) == []


@pytest.mark.skipif(False, reason="stands for a test of one database")
def test_one_that_may_be_skipped_always_runs_again(request):
    assert for_a_second_database([request.node]) == [request.node]


def test_later_cases_and_unlisted_files_run_again_only_in_a_thorough_run(sluice, request):
    listed = "tests/funnels/test_new.py"
    names = [f"{listed}::test_a[1]", f"{listed}::test_a[2]", f"{listed}::test_b[1]", "tests/test_new.py::test_a"]
    items = [like(request.node, name) for name in names]
    assert for_a_second_database(items) == items[::2]
    assert for_a_second_database(items, thorough=True) == items


def test_the_first_database_is_spared_only_what_the_second_runs(sluice, request):
    first_case, later_case = (like(request.node, f"{PAGES}::test_a[{number}]") for number in (1, 2))
    without_database = like(request.node, f"{PAGES}::test_b", fixturenames=[])
    on_both = like(request.node, "tests/funnels/test_new.py::test_a")
    items = [first_case, later_case, without_database, on_both]
    assert for_a_first_database(items) == [later_case, without_database, on_both]
    assert for_a_second_database(items) == [first_case, on_both]
    assert for_a_first_database(items, thorough=True) == items


@pytest.mark.skipif(False, reason="stands for a test of one database")
def test_one_that_the_second_may_skip_stays_with_the_first(sluice, request):
    items = [like(request.node, f"{PAGES}::test_a")]
    assert for_a_first_database(items) == items


def test_each_that_is_listed_exists():
    root = Path(__file__).parent.parent
    files = {str(path.relative_to(root)): path for path in root.glob("tests/**/test_*.py")}
    for start in ON_EACH_DATABASE + ONCE_IS_ENOUGH:
        file, _, name = start.partition("::")
        assert any(f"def {name}" in path.read_text() for each, path in files.items() if each.startswith(file)), start
