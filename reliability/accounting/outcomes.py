"""What has become of a record, worked out from its packets in SQL."""

from django.db import connection
from django.db.models import QuerySet, TextField
from django.db.models.expressions import RawSQL

from funnels.models import Record

# Whether any of the packets `p` has fewer children than it recorded.
_MISSES_CHILD = """
    max(CASE WHEN p.children > 0 AND p.children > (
        SELECT count(*) FROM funnels_packet c WHERE c.record_id = p.record_id AND c.parent_id = p.id
    ) THEN 1 ELSE 0 END) = 1
"""
# A look-up for each packet is slow on PostgreSQL. Where the path never forks, two arrays give the same answer.
_MISSES_CHILD_BY_ARRAYS = f"""
    CASE max(p.children)
        WHEN 0 THEN false
        WHEN 1 THEN NOT array_agg(p.id) FILTER (WHERE p.children = 1) <@ array_agg(p.parent_id)
        ELSE (SELECT {_MISSES_CHILD} FROM funnels_packet p WHERE p.record_id = funnels_record.id)
    END
"""
# A record counts once, as the first of these that applies.
_IN_ORDER = ["lost", "queued", "in_flight", "dismissed", "diverted", "delivered", "filtered"]
# A packet's index in that list.
_INDEX = """
    WHEN {0}.state = 'queued' THEN 1
    WHEN {0}.state IN ('waiting', 'parked', 'running') THEN 2
    WHEN {0}.state = 'dismissed' THEN 3
    WHEN {0}.state = 'diverted' THEN 4
    WHEN {0}.delivered THEN 5
    ELSE 6
"""
# A member's outcome is its group's, which may itself be a member of another.
_INDEX_OF_WHOLE = f"""
    WITH RECURSIVE wholes (id) AS (
        SELECT p.whole_id
        UNION SELECT m.whole_id FROM wholes CROSS JOIN funnels_packet m
        WHERE m.record_id = wholes.id AND m.whole_id + 0 IS NOT NULL
    )
    SELECT min(CASE
        {" ".join(f"WHEN w.outcome = '{name}' THEN {index}" for index, name in enumerate(_IN_ORDER))}
        WHEN q.id IS NULL OR (q.children > 0 AND q.children > (
            SELECT count(*) FROM funnels_packet c WHERE c.record_id = q.record_id AND c.parent_id = q.id
        )) THEN 0
        {_INDEX.format("q")}
    END)
    FROM wholes LEFT JOIN funnels_record w ON w.id = wholes.id LEFT JOIN funnels_packet q ON q.record_id = wholes.id
"""
# One that retention has emptied keeps its last outcome.
_OUTCOME = f"""
    CASE WHEN funnels_record.outcome <> '' THEN funnels_record.outcome ELSE (
        SELECT CASE
            WHEN count(*) = count(p.parent_id) OR {{misses_child}} THEN 'lost'
            ELSE CASE min(CASE WHEN p.whole_id IS NOT NULL THEN ({_INDEX_OF_WHOLE}) {_INDEX.format("p")} END)
                {" ".join(f"WHEN {index} THEN '{name}'" for index, name in enumerate(_IN_ORDER))}
            END
        END
        FROM funnels_packet p WHERE p.record_id = funnels_record.id
    ) END
"""


def with_outcome(records: QuerySet[Record]) -> QuerySet[Record]:
    """`records`, each with its line of the balance as `result`. Do not use it as a subquery."""
    misses_child = _MISSES_CHILD_BY_ARRAYS if connection.vendor == "postgresql" else _MISSES_CHILD
    return records.annotate(result=RawSQL(_OUTCOME.format(misses_child=misses_child), [], TextField()))
