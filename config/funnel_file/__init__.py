"""The funnel file: a whole funnel as YAML or JSON. See docs/funnel-file.md."""

from collections.abc import Mapping
from typing import Any

# A mapping in the file, such as one processor or its `config`.
Section = dict[str, Any]
# By a group's key in the file: the form's field for each key under it.
Groups = Mapping[str, Mapping[str, str]]

FORMAT = 1
# Groups of keys in the file that are flat fields on the forms.
WINDOW = {name: f"window_{name}" for name in ("from", "to", "days", "time_zone", "skip_holidays")}
WORKING_HOURS = {"from": "work_from", "to": "work_to", "days": "work_days"}
ALERTS = {
    name: f"alert_{name}"
    for name in ("failed_runs", "failure_percent", "queue_size", "queue_hours", "paused_hours", "silent_hours")
}
FUNNEL_GROUPS = {"working_hours": WORKING_HOURS, "alerts": ALERTS}
PROCESSOR_GROUPS = {"window": WINDOW}
