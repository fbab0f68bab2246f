"""Which tests run again on a second database, which start first, and which get whole ticks. None needs a label."""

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

# These use the database in ways that other tests try on both, so CI runs them once unless it is told `--thorough`.
ABOUT_SOMETHING_ELSE = (
    # Outside services and formats.
    "tests/jobs/",
    "tests/processors/databases/",
    "tests/processors/kinds/test_changing_lists",
    "tests/processors/kinds/test_crm",
    "tests/processors/kinds/test_email",
    "tests/processors/kinds/test_http_",
    "tests/processors/kinds/test_mailbox",
    "tests/processors/kinds/test_prospecting",
    "tests/processors/kinds/test_python",
    "tests/processors/kinds/test_sheets",
    "tests/processors/kinds/test_slack",
    "tests/processors/kinds/test_telegram",
    "tests/test_examples",
    "tests/test_vendor_examples",
    # Forms, files and wording. `test_roles` opens every page on both databases.
    "tests/config/admin/funnels/",
    "tests/config/admin/people/",
    "tests/config/admin/steps/",
    "tests/config/admin/test_consequences",
    "tests/config/test_funnel_file",
    "tests/config/web/test_safety",
    "tests/config/web/test_senders",
    # Long searches and stories, whose shorter neighbours run on both.
    "tests/reliability/delivery/test_outages",
    "tests/reliability/test_alerts_stay_true",
    "tests/reliability/two_way/test_echoes",
    "tests/scheduling/replay/test_preview_properties",
    "tests/scheduling/test_dry_run_properties",
    "tests/scheduling/triggers/test_calendar",
    "tests/scheduling/triggers/test_schedule_machine",
    # A restore runs every migration, so only a few run on both.
    "tests/compatibility/test_in_flight.py::test_a_",
    "tests/config/test_backup.py::test_kept_files",
    "tests/config/test_backup.py::test_secrets_move",
    "tests/processors/kinds/test_assign.py::test_answers_and_the_turn_come_back",
)


def runs_on_each_database(item, thorough=False):
    # The first database may be the one that it skips.
    if item.get_closest_marker("skipif"):
        return True
    if item.nodeid.startswith(ABOUT_SOMETHING_ELSE) and not thorough:
        return False
    if starts_workers(item):
        return True
    if "browser" in item.fixturenames:
        return False
    return DATABASE_FIXTURE in item.fixturenames or bool(item.get_closest_marker("django_db"))


def starts_workers(item):
    """Judged by its file, which has imported one of the two ways to start them from `tests.processes`."""
    return hasattr(item.module, "started") or hasattr(item.module, "serving")


def needs_whole_ticks(item):
    """Alerts, reports and retention take most of a tick. A test of moving records asks for `mailbox` to get them."""
    return "mailbox" in item.fixturenames or not item.nodeid.startswith(ABOUT_MOVING_RECORDS)
