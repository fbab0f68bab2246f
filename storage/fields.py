"""Column types stored as text, so that nothing is rounded or reordered on either database."""

import json
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from django.db import models

from storage.text import dumps

if TYPE_CHECKING:
    _Field = models.Field[Any, Any]
else:
    _Field = models.Field


class _TextColumn(_Field):
    def get_internal_type(self) -> str:
        return "TextField"


class JSONText(_TextColumn):
    """JSON that keeps the order of its fields and every digit, which jsonb does not."""

    empty_strings_allowed = False

    def from_db_value(self, value: str | None, *_: Any) -> Any:
        return None if value is None else json.loads(value)

    def get_prep_value(self, value: Any) -> str | None:
        return None if value is None else dumps(value)

    def value_to_string(self, obj: models.Model) -> Any:
        return self.value_from_object(obj)


class Amount(_TextColumn):
    """An exact decimal. SQLite would keep a DecimalField as a float; add these up in Python."""

    def from_db_value(self, value: str, *_: Any) -> Decimal:
        return Decimal(value)

    def to_python(self, value: Any) -> Decimal:
        return Decimal(value)

    def get_prep_value(self, value: Decimal | int) -> str:
        return format(Decimal(value), "f")
