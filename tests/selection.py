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
    "tests/processors/kinds/test_assign",
    "tests/processors/kinds/test_changing_lists",
    "tests/processors/kinds/test_crm",
    "tests/processors/kinds/test_email",
    "tests/processors/kinds/test_http_",
    "tests/processors/kinds/test_llm",
    "tests/processors/kinds/test_mailbox",
    "tests/processors/kinds/test_prospecting",
    "tests/processors/kinds/test_python",
    "tests/processors/kinds/test_report",
    "tests/processors/kinds/test_sheets",
    "tests/processors/kinds/test_slack",
    "tests/processors/kinds/test_telegram",
    "tests/processors/test_mail_oauth",
    "tests/test_examples",
    "tests/test_vendor_examples",
    # Forms, files and wording. `test_roles` opens every page on both databases.
    "tests/config/admin/funnels/",
    "tests/config/admin/home/test_home",
    "tests/config/admin/people/",
    "tests/config/admin/reliability/test_adding_up",
    "tests/config/admin/reliability/test_queue",
    "tests/config/admin/reliability/test_reconciliation_page",
    "tests/config/admin/reliability/test_sent_sums",
    "tests/config/admin/steps/",
    "tests/config/admin/test_consequences",
    "tests/config/api/test_api",
    "tests/config/test_earlier_database",
    "tests/config/test_funnel_file",
    "tests/config/web/test_safety",
    "tests/config/web/test_senders",
    # Rules of the engine and of accounting, whose statements their neighbours run too.
    "tests/reliability/accounting/test_accepting",
    "tests/reliability/accounting/test_destinations",
    "tests/reliability/evidence/test_acts",
    "tests/scheduling/engine/gathering/test_reminders",
    "tests/scheduling/engine/test_branches",
    "tests/scheduling/engine/test_permission",
    "tests/scheduling/engine/test_timing",
    # Long searches and stories, whose shorter neighbours run on both.
    "tests/reliability/cleanup/test_retention.py::test_under_a_steady_load",
    "tests/reliability/delivery/test_outages",
    "tests/reliability/test_alerts",
    "tests/reliability/two_way/test_echo",
    "tests/scheduling/replay/test_preview_properties",
    "tests/scheduling/test_dry_run_properties",
    "tests/scheduling/triggers/test_calendar",
    "tests/scheduling/triggers/test_report",
    "tests/scheduling/triggers/test_schedule_machine",
    # A restore runs every migration, so only a few run on both.
    "tests/compatibility/test_in_flight.py::test_a_",
    "tests/config/test_backup.py::test_kept_files",
    "tests/config/test_backup.py::test_secrets_move",
)
# Exceptions to that: these race for rows, or are quick and run statements that no other test does.
STILL_ON_BOTH = (
    "tests/config/admin/funnels/test_canvas",
    "tests/config/admin/people/test_passwords",
    "tests/config/admin/steps/test_order_lines",
    "tests/config/admin/steps/test_row_deletion",
    "tests/config/admin/steps/test_trying",
    "tests/processors/kinds/test_assign.py::test_simultaneous_leads",
)


def for_a_second_database(items, thorough=False):
    """Unless it is `thorough`, a test with several cases has only its first."""
    chosen, seen = [], set()
    for item in items:
        test = item.nodeid.partition("[")[0]
        is_a_repeat = test in seen and not thorough and not item.get_closest_marker("skipif")
        if runs_on_each_database(item, thorough) and not is_a_repeat:
            chosen.append(item)
            seen.add(test)
    return chosen


def runs_on_each_database(item, thorough=False):
    # The first database may be the one that it skips.
    if item.get_closest_marker("skipif"):
        return True
    if item.nodeid.startswith(ABOUT_SOMETHING_ELSE) and not (thorough or item.nodeid.startswith(STILL_ON_BOTH)):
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
