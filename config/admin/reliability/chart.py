"""The reconciliation's bar chart: where its shapes go. The template draws them."""

from collections.abc import Sequence
from typing import Any

from django.utils.translation import gettext_lazy as _

from reliability.accounting.reconciliation import Balance

LEFT, STEP, BASELINE, HEIGHT = 56, 30, 160, 150
# From the bottom up.
PARTS = {"delivered": _("Delivered"), "other": _("Other outcomes"), "queued": _("In the queue"), "lost": _("Lost")}


def chart(balances: Sequence[Balance]) -> dict[str, Any]:
    # Even, so that the middle line is at a whole number.
    top = max(2, *(each.arrived + each.arrived % 2 for each in balances))
    bars = [
        {
            "balance": balance,
            "other": _other(balance),
            "x": LEFT + index * STEP,
            "parts": _stack(balance, top),
            "labelled": (len(balances) - 1 - index) % 3 == 0,
        }
        for index, balance in enumerate(balances)
    ]
    grid = [(BASELINE - HEIGHT * half // 2, top * half // 2) for half in range(3)]
    return {"bars": bars, "grid": grid, "legend": PARTS.items()}


def _other(balance: Balance) -> int:
    return balance.arrived - sum(balance.counts.get(name, 0) for name in PARTS)


def _stack(balance: Balance, top: int) -> list[dict[str, Any]]:
    counts = {name: balance.counts.get(name, 0) for name in PARTS}
    counts["other"] = _other(balance)
    parts, y = [], BASELINE
    for name, count in counts.items():
        if count > 0:
            # One lost record among thousands must still show.
            height = max(round(count / top * HEIGHT), 3)
            y -= height
            parts.append({"name": name, "y": y, "height": height})
    return parts
