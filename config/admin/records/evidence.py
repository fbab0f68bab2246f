"""One stop's acts, calls and decision, as the record's page shows them."""

from datetime import datetime, tzinfo
from typing import Any

from django.utils.text import Truncator
from django.utils.translation import gettext as _

from config.admin.base.common import Tone, badge, when
from config.changes import as_text, change_rows
from reliability.evidence.calls import Call
from reliability.evidence.decisions import Decision
from reliability.evidence.story import Told
from reliability.models import Purpose

LONGEST_VALUE = 300


def events(told: Told, zone: tzinfo) -> list[dict[str, Any]]:
    """In the order in which they happened."""
    found: list[tuple[datetime, dict[str, Any]]] = []
    found += [(act.at, {"act": act, "changes": change_rows(act.changes)}) for act in told.acts]
    for at, call in told.calls:
        found.append((at, {"call": call, "purpose": Purpose(call.purpose).label, "result": _result(call)}))
    found += [(datetime.fromisoformat(each["at"]), {"error": each["error"]}) for each in told.stop.packet.errors or []]
    return [{**event, "time": when(at, zone)} for at, event in sorted(found, key=lambda pair: pair[0])]


def _result(call: Call) -> str:
    if call.status:
        # A 200 may carry a refusal, and a search that finds nothing may be a 404.
        tone: Tone = "bad" if call.error else "good" if call.status < 300 else "idle"
        return badge(f"HTTP {call.status}", tone)
    if call.request:
        return badge(_("No reply"), "bad")
    return badge(_("Failed"), "bad") if call.error else badge(_("Done"), "good")


def decision(made: Decision | None) -> dict[str, Any] | None:
    if made is None:
        return None
    verdicts = {True: badge(_("Holds"), "good"), False: badge(_("Does not hold"), "warn"), None: ""}
    rows = [
        (each.condition, [(name, _shown(value)) for name, value in each.values.items()], verdicts[each.holds])
        for each in made.conditions
    ]
    heading = _("Any condition") if made.match == "any" else _("All conditions")
    return {"heading": heading if len(rows) > 1 else _("Condition"), "rows": rows}


def _shown(value: Any) -> str:
    return Truncator(as_text(value)[: LONGEST_VALUE + 1]).chars(LONGEST_VALUE)
