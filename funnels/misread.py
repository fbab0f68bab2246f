"""Rows that have arrived before in a poorer reading, such as without the value of a merged cell.

As duplicates, they would leave the receiver with the poorer values. As revisions, they could be sent twice, though
nobody has changed them. So a person chooses.
"""

from collections.abc import Sequence
from dataclasses import replace

from django.utils.translation import gettext as _

from funnels import identity, repeats
from funnels.models import Processor, Record
from processors.contract import Arrival


def with_problems(source: Processor, arrivals: Sequence[Arrival], rules: repeats.Rules) -> Sequence[Arrival]:
    """The same arrivals. One whose poorer reading is its key's latest revision gets a problem, which queues it."""
    suspects = {index: each for index, each in enumerate(arrivals) if each.misread_as and not each.problem}
    if not suspects or rules.repeats == "always":
        return arrivals

    def identified(arrival: Arrival) -> tuple[str, identity.Identity]:
        known = identity.identify(arrival, source.config, source.funnel.zone)
        return Record.hash_of(source.funnel_id, known.key), known

    now = {index: identified(each) for index, each in suspects.items()}
    before = {index: identified(replace(each, data=each.misread_as or {})) for index, each in suspects.items()}
    history = repeats.histories({key_hash for key_hash, _known in [*now.values(), *before.values()]})
    problem = _(
        "This row has arrived before, without the values or names that its merged cells now give it. "
        "Reprocess it to send it again as it is now, or dismiss it."
    )
    checked = list(arrivals)
    for index, arrival in suspects.items():
        (key_hash, known), (old_key_hash, old) = now[index], before[index]
        latest = history[old_key_hash].latest if old_key_hash in history else None
        went_misread = latest is not None and latest.content_hash == old.content_hash and not old.problem
        if went_misread and not rules.original(known, history.get(key_hash)):
            checked[index] = replace(arrival, problem=problem)
    return checked
