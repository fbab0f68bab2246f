"""Which of two databases runs a test, which tests start first, and which get whole ticks. None needs a label."""

# Every fixture that opens the database asks for this one.
DATABASE_FIXTURE = "django_db_setup"
ABOUT_MOVING_RECORDS = (
    "tests/funnels/",
    "tests/processors/",
    "tests/reliability/delivery/",
    "tests/reliability/test_receivers",
    "tests/reliability/two_way/",
    "tests/scheduling/engine/",
    "tests/scheduling/replay/",
    "tests/scheduling/test_dry_run",
    "tests/scheduling/triggers/",
)

# CI runs every test. To end in time, it gives most to its first database alone, unless told `--thorough`.
# Of the tests in these two lists, the second database gets the first case.
ON_EACH_DATABASE = (
    # Real processes, locks and races.
    "tests/processors/kinds/test_assign.py::test_simultaneous_leads",
    "tests/scheduling/workers/",
    "tests/storage/",
    "tests/test_chaos",
    # The promise.
    "tests/funnels/",
    "tests/reliability/accounting/test_reconciliation",
    "tests/reliability/delivery/test_commits",
    "tests/reliability/delivery/test_rate_limits",
    "tests/reliability/delivery/test_sends",
    "tests/reliability/delivery/test_things",
    "tests/reliability/delivery/test_upserts",
    "tests/reliability/test_receivers",
    "tests/scheduling/engine/gathering/test_await",
    "tests/scheduling/engine/gathering/test_group",
    "tests/scheduling/engine/gathering/test_join",
    "tests/scheduling/engine/test_at_once",
    "tests/scheduling/engine/test_engine",
    "tests/scheduling/engine/test_fairness",
    "tests/scheduling/replay/test_replay_meets",
    "tests/scheduling/triggers/test_intake",
    "tests/scheduling/triggers/test_schedules",
    "tests/scheduling/triggers/test_sync",
    # What users have stored.
    "tests/compatibility/test_offered",
    "tests/compatibility/test_typed_keys",
    "tests/config/test_backup.py::test_a_",
    "tests/config/test_backup.py::test_restore_and",
    "tests/config/test_backup.py::test_writers_go_on",
    "tests/reliability/cleanup/test_forgetting",
    "tests/reliability/cleanup/test_space",
    # Whatever runs many queries that none of the above does.
    "tests/config/admin/records/test_downloads",
    "tests/config/admin/reliability/test_large_days",
    "tests/config/admin/test_once",
    "tests/processors/databases/test_upsert",
    "tests/processors/kinds/test_row_sources",
    "tests/reliability/test_alert_channels",
    "tests/reliability/two_way/test_overwritten_edits",
    "tests/scheduling/test_clock",
    "tests/test_speed_guards",
)
# The first database is spared what the second runs of these.
ONCE_IS_ENOUGH = (
    # Long stories. The first database still opens each release's data in their other cases.
    "tests/compatibility/test_gathered",
    "tests/compatibility/test_in_flight.py::test_it_goes_on",
    "tests/compatibility/test_typed_keys.py::test_they_are_sealed",
    # It uses both databases by itself.
    "tests/config/test_backup.py::test_a_trip",
    # The wheel's check serves the demo on SQLite.
    "tests/scheduling/workers/test_processes.py::test_the_demo",
    # These are about processes, whatever database they use.
    "tests/scheduling/workers/test_memory",
    "tests/scheduling/workers/test_supervisor.py::test_a_stopping_server",
    "tests/scheduling/workers/test_supervisor.py::test_the_supervisors_end",
    "tests/scheduling/workers/test_supervisor.py::test_work_goes_on",
    # Every page, and whole jobs.
    "tests/config/admin/funnels/test_builder",
    "tests/config/admin/people/test_passwords",
    "tests/config/admin/people/test_two_steps",
    "tests/config/admin/reliability/test_contacts",
    "tests/config/admin/reliability/test_handover",
    "tests/config/admin/reliability/test_operations",
    "tests/config/admin/steps/test_row_deletion",
    "tests/config/admin/steps/test_trying",
    "tests/config/admin/test_roles",
    "tests/jobs/test_site_form",
    "tests/test_vendor_examples",
)


def for_a_first_database(items, thorough=False):
    """Every test that is left out here runs on the second."""
    if thorough:
        return list(items)
    left_out = {
        item.nodeid
        for item in for_a_second_database(items)
        if item.nodeid.startswith(ONCE_IS_ENOUGH) and not may_be_skipped(item)
    }
    return [item for item in items if item.nodeid not in left_out]


def for_a_second_database(items, thorough=False):
    """Unless it is `thorough`, a test with several cases has only its first."""
    chosen, seen = [], set()
    for item in items:
        test = item.nodeid.partition("[")[0]
        is_wanted = thorough or (test.startswith(ON_EACH_DATABASE + ONCE_IS_ENOUGH) and test not in seen)
        if may_be_skipped(item) or (is_wanted and uses_the_database(item)):
            chosen.append(item)
            seen.add(test)
    return chosen


def may_be_skipped(item):
    """Either database may be the one that it skips, so both get it."""
    return bool(item.get_closest_marker("skipif"))


def uses_the_database(item):
    """A browser's test counts only if it starts workers: the pages' queries are tested without one."""
    if starts_workers(item):
        return True
    if "browser" in item.fixturenames:
        return False
    return DATABASE_FIXTURE in item.fixturenames or bool(item.get_closest_marker("django_db"))


def starts_workers(item):
    """Judged by its file, which has imported one of the two ways to start them from `tests.processes`."""
    return hasattr(item.module, "started") or hasattr(item.module, "serving")


def waits_much(item):
    return starts_workers(item) or "browser" in item.fixturenames


def needs_whole_ticks(item):
    """Alerts, reports and retention take most of a tick. A test of moving records asks for `mailbox` to get them."""
    return "mailbox" in item.fixturenames or not item.nodeid.startswith(ABOUT_MOVING_RECORDS)
