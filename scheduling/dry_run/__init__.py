"""Trying a funnel, or one step, on a few records. It sends nothing, and moves no position or key.

Every decision is the real run's: `walk` routes, `retries` judges a failure, and the ledger says what has been sent.
Steps that only read, such as a model or a search, are really called, so what they report is really spent.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from django.utils.translation import gettext as _

from funnels import tokens
from funnels.graph import Graph
from funnels.models import Funnel, Processor
from funnels.parcels import item_of
from processors.contract import Arrival, Item
from processors.paths import Data
from scheduling.dry_run.results import MOST_PARTS, DryRun, Path, Visit
from scheduling.dry_run.starting import admit, begin, begin_with_own_records, period_of
from scheduling.dry_run.walking import Inbox, Walker, new_parcel, visit_alone
from scheduling.engine import walk
from storage.locks import Lock, locked

__all__ = ["MOST_PARTS", "MOST_RECORDS", "DryRun", "Path", "Visit", "funnel", "step"]
MOST_RECORDS = 50


def funnel(
    chosen: Funnel, limit: int = 5, samples: Sequence[Data | Arrival] = (), source: Processor | None = None
) -> DryRun:
    """Take `samples`, or up to `limit` records of each source, all the way."""
    graph, result = Graph(chosen), DryRun()
    inbox: Inbox = defaultdict(list)
    roots = [graph.processors[source.pk]] if source else graph.roots
    # Samples go through one source only.
    for root in roots[:1] if samples else roots:
        if samples:
            typed = [each if isinstance(each, Arrival) else Arrival(each, meta=period_of([root])) for each in samples]
            for parcel, duplicate in admit(root, typed):
                begin(result, inbox, root, parcel, duplicate)
        else:
            begin_with_own_records(result, inbox, root, min(limit, MOST_RECORDS))
    walker = Walker(graph, inbox)
    for processor in graph.parents_first():
        # A split adds packets of its own, for the parts that a revision has removed.
        while waiting := inbox.pop(processor.pk, []):
            walker.pass_through(processor, waiting)
    _spend(chosen, result.reading_tokens + sum(visit.spent for visit in result.visits))
    return result


def step(processor: Processor, data: Data, like: Item | None = None) -> Visit:
    """One processor on one record. It need not be saved: `configure` it with the settings to try.

    `like` is the real record that `data` was taken from, which gives it its key and the rest of its `meta`.
    """
    if processor.is_source:
        [(parcel, duplicate)] = admit(processor, [Arrival(data, meta=period_of([processor]))])
        visit = visit_alone(processor, parcel)
        visit.duplicate = duplicate
        visit.notes.insert(0, _("Its key is “%(key)s”.") % {"key": parcel.item.key})
        return visit
    if like is None:
        meta = period_of(Graph(processor.funnel).roots)
        like = item_of(data, meta, "sample", 1, processor.funnel.day().isoformat(), "")
    visit = visit_alone(processor, new_parcel(replace(like, data=data), walk.permit_at(processor)))
    _spend(processor.funnel, visit.spent)
    return visit


def _spend(owner: Funnel, spent: int) -> None:
    with locked(Lock.FUNNEL, owner.pk):
        tokens.spend(owner, spent)
