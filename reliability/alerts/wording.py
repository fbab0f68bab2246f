"""What each rule says, and what it asks of a person."""

from typing import Any

from django.utils.translation import gettext_lazy as _

_SEE_RUNS = _("See the run log")
_SEE_QUEUE = _("Correct and reprocess them, or dismiss them")
_SEE_FUNNEL = _("See the funnel")
_RESUME = _("Resume it, or give the pause an end date")
# By rule: what broke, what to do, and the page on which it is done. The first to apply leads a mail.
WORDING: dict[str, tuple[Any, Any, str]] = {
    "stalled": (
        _("Sluice's background work has stopped for %(duration)s, so none of your funnels is running."),
        _("Restart `sluice work` or `sluice serve`; posts are still being stored"),
        "funnel",
    ),
    "clock": (
        _("The server's clock has gone back from %(detail)s to %(since)s; delays and pauses may have ended early."),
        _("Check the clock on every host, and what your funnels did meanwhile"),
        "runs",
    ),
    "credentials": (
        _("%(service)s has refused our credentials for %(duration)s; records waiting at “%(step)s”: %(count)s."),
        _("Enter new credentials, and the records will go on by themselves"),
        "connection",
    ),
    "wrong_signature": (
        _("“%(step)s” has refused every post since %(since)s: the signature was wrong, or over five minutes old."),
        _("Compare its signing secret with the sender's. Nothing was stored, so have the sender post them again"),
        "funnel",
    ),
    "retries": (
        _("%(service)s has not answered for %(duration)s, and retries are used up; records in the queue: %(count)s."),
        _("Check the service, then reprocess the queue"),
        "outage",
    ),
    "limited": (
        _("%(service)s has been limiting our calls for %(duration)s; records in the queue: %(count)s."),
        _("Check the service's limits, then reprocess the queue"),
        "outage",
    ),
    "back": (
        _("%(service)s is answering again; records that it did not take, still in the queue: %(count)s."),
        _("They will not go by themselves, so reprocess the queue"),
        "outage",
    ),
    "probing": (
        _("%(service)s has not answered for %(duration)s; records kept in the queue: %(count)s."),
        _("Check the service. Sluice tries it every ten minutes, and sends them by itself once it answers"),
        "outage",
    ),
    "limited_probing": (
        _("%(service)s has been limiting our calls for %(duration)s; records in the queue: %(count)s."),
        _("Check the service's limits. Sluice tries it every ten minutes, and sends them by itself once it can"),
        "outage",
    ),
    "resuming": (
        _("%(service)s is answering again; records that it did not take, still in the queue: %(count)s."),
        _("Sluice tries them within ten minutes, and sends them by itself"),
        "outage",
    ),
    "diverted": (
        _("%(service)s has not answered for %(duration)s; records that took the failure branch: %(count)s."),
        _("Check the service"),
        "diverted",
    ),
    "limited_diverted": (
        _("%(service)s has been limiting our calls for %(duration)s; records that took the failure branch: %(count)s."),
        _("Check the service's limits"),
        "diverted",
    ),
    "was_diverted": (
        _("%(service)s is answering again; records that took the failure branch meanwhile: %(count)s."),
        _("See which"),
        "diverted",
    ),
    "unknown": (
        _("%(service)s may or may not have got what “%(step)s” sent; records in doubt for %(duration)s: %(count)s."),
        _("Look at the receiver, then choose “It arrived” or “Send again”"),
        "unknown",
    ),
    "unanswered": (
        _("%(service)s has taken nothing from “%(step)s” for %(duration)s; runs in a row: %(count)s."),
        _("Check the service. Sluice keeps trying, then puts the records into the queue"),
        "runs",
    ),
    "failed_runs": (
        _("“%(step)s” has not been able to work for %(duration)s; failed runs in a row: %(count)s. %(detail)s"),
        _SEE_RUNS,
        "runs",
    ),
    "circle": (
        _("Funnels feed each other in a circle; records stopped after 20 hops since %(since)s: %(count)s."),
        _("Break the circle, then dismiss them"),
        "rejected",
    ),
    "failure_rate": (
        _("%(count)s of %(detail)s records have failed at “%(step)s” since %(since)s."),
        _SEE_RUNS,
        "runs",
    ),
    "queue": (_("Records in the queue: %(count)s; the oldest has waited for %(duration)s."), _SEE_QUEUE, "rejected"),
    "differing": (
        _("Records in the queue: %(count)s; of these, missing or changed at the receiver: %(detail)s."),
        _("Look before you reprocess them, since that overwrites the receiver's version"),
        "rejected",
    ),
    "unbalanced": (
        _("The reconciliation of %(detail)s does not balance; records lost: %(count)s."),
        _("See which"),
        "reconciliation",
    ),
    "budget": (
        _("The day's tokens are spent; records that have waited for tomorrow since %(since)s: %(count)s."),
        _("Raise the budget if they cannot wait"),
        "passport",
    ),
    "no_place": (
        _("“%(step)s” has waited for %(duration)s for a place to run. The places are held by: %(detail)s."),
        _("Look at those steps, or raise SLUICE_MAX_RUNS"),
        "runs",
    ),
    "paused": (_("It has been paused for %(duration)s."), _RESUME, "funnel"),
    "paused_not_read": (
        _("It is paused, so its source has not been read since the slot of %(since)s."),
        _RESUME,
        "funnel",
    ),
    "switched_off": (
        _("Its schedule is switched off, so nothing has been read since the slot of %(since)s."),
        _("Switch it on, delete it, or archive the funnel"),
        "funnel",
    ),
    "not_read": (_("Its source has not been read since the slot of %(since)s."), _SEE_FUNNEL, "funnel"),
    "skipped": (_("Slots skipped in a row since %(since)s: %(count)s."), _("See what keeps it busy"), "runs"),
    "no_records": (_("No record has arrived since %(since)s."), _("Check whatever sends them"), "funnel"),
    "left": (
        _("Records left at “%(step)s” for %(duration)s: %(count)s."),
        _("Run the step, or dismiss them"),
        "packets",
    ),
    "approval": (
        _("Records that have waited for approval at “%(step)s” for %(duration)s: %(count)s."),
        _("Approve or reject them"),
        "approvals",
    ),
}
# These only say what is going on. No further mail is written when an alert comes to one of them.
_NO_TASK = {
    "probing", "limited_probing", "resuming", "diverted", "limited_diverted", "was_diverted", "unanswered",
    "failure_rate", "not_read",
}  # fmt: skip
_SAME_TASK_AS = {"limited": "retries", "paused_not_read": "paused"}


def task_of(rule: str) -> str:
    """A name for what the rule asks a person to do, or nothing."""
    return "" if rule in _NO_TASK else _SAME_TASK_AS.get(rule, rule)
