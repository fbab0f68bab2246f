"""Lists go on from an id, so what is added or closed between two pages shifts nothing."""

from collections.abc import Iterable

from django.http import HttpRequest
from ninja import Schema
from pydantic import Field

from config.answers import Json
from config.ids import LARGEST_ID
from storage.text import dumps

# A page ends early once its items are this long as JSON.
MOST_CHARACTERS = 4 * 1024 * 1024


class Paging(Schema):
    after: int = Field(0, ge=0, le=LARGEST_ID, description="The id of the last item of the page before.")
    limit: int = Field(100, ge=1, le=1000)


def page(request: HttpRequest, paging: Paging, items: Iterable[Json]) -> Json:
    """`items` are those after `paging.after`, by id. Only as many are taken as the page needs."""
    taken: list[Json] = []
    length = 0
    for item in items:
        if len(taken) == paging.limit or length > MOST_CHARACTERS:
            query = request.GET.copy()
            query["after"] = str(taken[-1]["id"])
            return {"items": taken, "next": request.build_absolute_uri(f"?{query.urlencode()}")}
        taken.append(item)
        length += len(dumps(item))
    return {"items": taken, "next": None}
