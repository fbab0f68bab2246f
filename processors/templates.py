"""Liquid templates over a record's fields, escaped for where the result lands."""

import html
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import quote

from django.utils.translation import gettext as _
from liquid import BoundTemplate, RenderContext
from liquid.builtin.output import OutputNode
from liquid.exceptions import LiquidError, OutputStreamLimitError, UndefinedError
from liquid.output import LimitedStringIO

from processors import paths, variables, xml_data
from processors.failures import Invalid, Missing
from processors.filters import limits, released, times
from processors.filters.environments import CURRENT, RELEASED, Liquid
from processors.filters.times import local_time as local_time
from processors.filters.values import JsonText as JsonText
from processors.filters.values import as_text as as_text
from processors.filters.values import defined, plain
from processors.values import numbers
from storage.text import dumps, storable

OUTPUT_LIMIT = limits.OUTPUT_LIMIT
LOOP_LIMIT = limits.LOOP_LIMIT
ARITHMETIC = released.ARITHMETIC
Escape = Callable[[str], str]
_TEXT_FILTERS: dict[str, Callable[[str], str]] = {"strip": str.strip, "downcase": str.lower, "upcase": str.upper}
_SIMPLE = re.compile(rf"\{{\{{ *([^\W\d]\w*) *((?:\| *(?:{'|'.join(_TEXT_FILTERS)}) *)*)\}}\}}")
_RESERVED = ("meta", "record", "true", "false", "nil", "null", "empty", "blank")
_NOT_IN_RECORD = ("meta", "now", "today")
# Unlike the other filters on lists, Liquid's own take an object for the list of its fields.
_ON_MEMBERS = ("size", "first", "last")
# Among the fields that a template names: it takes the whole record.
EVERY_FIELD = "*"


def in_json(text: str) -> str:
    """For the inside of a JSON string, so that a value cannot close the quotes around it."""
    return text if isinstance(text, JsonText) else dumps(text)[1:-1]


def in_url(text: str) -> str:
    # Dots alone would walk up the path, and quoting does not stop every server from doing so.
    if text in (".", ".."):
        raise Invalid(_("“%(value)s” cannot be part of an address.") % {"value": text})
    return quote(storable(text), safe="")


def in_header(text: str) -> str:
    return " ".join(storable(text).split())


def in_file_name(text: str) -> str:
    return re.sub(r'[\x00-\x1f/\\:*?"<>|]|^\.', "_", storable(text).strip()) or "_"


def in_html(text: str) -> str:
    return html.escape(text)


class Scope(Mapping[str, Any]):
    """What a template can name: the record's fields, `record` and `meta`."""

    __slots__ = ("data", "escape", "meta")

    def __init__(self, data: paths.Data, meta: paths.Data, escape: Escape | None = None) -> None:
        self.data, self.meta, self.escape = data, meta, escape

    def __getitem__(self, name: str) -> Any:
        if name == "meta":
            return self.meta
        return self.data if name == "record" else self.data[paths.spelling(self.data, name)]

    def __iter__(self) -> Iterator[str]:
        return iter({*self.data, "record", "meta"})

    def __len__(self) -> int:
        return len(self.data) + 2


class _Context(RenderContext):
    def __init__(self, compiled: BoundTemplate, scope: Scope) -> None:
        super().__init__(compiled, globals=scope)
        self.meta = scope.meta
        self.deadline = limits.new_deadline()

    def get(self, path: list[object], **options: Any) -> object:
        limits.check_time(self.deadline)
        found = super().get(path, **options)
        if self.env is CURRENT and type(found) in (date, datetime) and path[0] in ("now", "today"):
            # Liquid's own are in the server's zone.
            return times.written(times.now() if path[0] == "now" else times.now().date())
        return found

    def filter(self, name: str, token: Any) -> Callable[..., object]:
        limits.check_time(self.deadline)
        function = super().filter(name, token)
        if name in (*_ON_MEMBERS, "slice"):
            return lambda value, *arguments: function(xml_data.as_list(value, self.meta), *arguments)
        return function

    def raise_for_loop_limit(self, length: int = 1) -> None:
        limits.check_time(self.deadline)
        super().raise_for_loop_limit(length)

    def get_item(self, obj: Any, key: Any) -> Any:
        if obj is self.meta and key == "vars":
            return variables.current()
        if type(obj) is dict and isinstance(key, str):
            key = paths.spelling(obj, key)
        if type(obj) is dict and (key in _ON_MEMBERS or isinstance(key, int)) and key not in obj:
            obj = xml_data.as_list(obj, self.meta)
        return super().get_item(obj, key)


def _shortcut(source: str) -> Callable[[paths.Data], str | None] | None:
    """For `{{ name }}` with simple text filters, which most templates are: Liquid takes ten times as long.

    The function gives None where the field is not plain text, and Liquid must be asked.
    """
    match = _SIMPLE.fullmatch(source)
    if not match or match[1] in _RESERVED:
        return None
    name = match[1]
    filters = [_TEXT_FILTERS[word] for word in re.findall(r"\w+", match[2])]

    def render(data: paths.Data) -> str | None:
        value = data.get(name)
        if type(value) is not str or len(value) > OUTPUT_LIMIT // 4:
            return None
        for function in filters:
            value = function(value)
        return str(value)

    return render


class Template:
    """Compiled once. A missing field, like any other error in rendering, is an `invalid` failure."""

    liquid: Liquid = CURRENT

    def __init__(self, source: str) -> None:
        self.source = source
        self._compiled: BoundTemplate | None = None
        self._expression = None
        self._shortcut = _shortcut(source)
        if "{{" in source or "{%" in source:
            self._compiled = self.liquid.compile(source)
            nodes = self._compiled.nodes
            if len(nodes) == 1 and isinstance(nodes[0], OutputNode):
                self._expression = nodes[0].expression

    @cached_property
    def for_key(self) -> "Template":
        """Itself as 0.1.0 rendered it, so that stored keys stay the same. Unless 0.1.0 lacked one of its filters."""
        if self._compiled is None or self._shortcut or not self.could_be_released:
            return self
        return _ReleasedTemplate(self.source)

    @cached_property
    def could_be_released(self) -> bool:
        """It uses only filters that 0.1.0 had."""
        return self._compiled is None or set(self._compiled.filter_names()) <= set(RELEASED.filters)

    @cached_property
    def only_copies(self) -> bool:
        """It has no filter or tag that has changed, so it gives the same in a key as anywhere else."""
        return bool(self._shortcut) or not ("|" in self.source or "{%" in self.source)

    @cached_property
    def calculates(self) -> bool:
        """It has a filter on numbers or dates."""
        names = self._compiled.filter_names() if self._compiled else []
        return any(name in released.CALCULATING for name in names)

    @cached_property
    def fields(self) -> frozenset[str]:
        """The folded names of the record's fields that it reads."""
        names = set()
        for path in self._compiled.global_variable_segments() if self._compiled else []:
            inside = path[1:] if path[0] == "record" else path
            name = inside[0] if inside else None
            names.add(paths.fold(name) if isinstance(name, str) else EVERY_FIELD)
        return frozenset(names)

    @cached_property
    def field_paths(self) -> list[tuple[str, ...]]:
        """The path of each field that it reads, as it spells them. One that another field picks is left out."""
        segments = self._compiled.global_variable_segments() if self._compiled else []
        inside = [path[1:] if path[0] == "record" else path for path in segments if path[0] not in _NOT_IN_RECORD]
        return [tuple(map(str, path)) for path in inside if path and not any(isinstance(each, list) for each in path)]

    def value(self, data: paths.Data, meta: paths.Data) -> Any:
        """Like `text`, but a template that is one `{{ value }}` keeps that value's type."""
        if self._shortcut and (found := self._shortcut(data)) is not None:
            return found
        return self._render(Scope(data, meta), typed=True)

    def text(self, data: paths.Data, meta: paths.Data, escape: Escape | None = None) -> str:
        if self._shortcut and (found := self._shortcut(data)) is not None:
            return escape(found) if escape else found
        return str(self._render(Scope(data, meta, escape), typed=False))

    def _render(self, scope: Scope, *, typed: bool) -> Any:
        if self._compiled is None:
            return self.source
        context = _Context(self._compiled, scope)
        try:
            if self._expression is None:
                buffer = LimitedStringIO(OUTPUT_LIMIT, newline="")
                self._compiled.render_with_context(context, buffer)
                return buffer.getvalue()
            value = defined(self._expression.evaluate(context))
            if isinstance(value, str) and len(value) > OUTPUT_LIMIT:
                raise OutputStreamLimitError("", token=None)
        except UndefinedError as error:
            field = str(error.message).removesuffix(" is undefined").strip("'")
            raise Missing(_("The field “%(field)s” is missing.") % {"field": field}, field) from None
        except OutputStreamLimitError:
            raise Invalid(_("The template's output is over 1 MB.")) from None
        except ArithmeticError:
            raise Invalid(_("The template failed: it divides by zero, or a number is too large.")) from None
        except (LiquidError, ValueError, TypeError, OSError, RecursionError) as error:
            cause = getattr(error, "message", error)
            raise Invalid(_("The template failed: %(cause)s.") % {"cause": cause}) from None
        if typed:
            return numbers.as_json(value) if isinstance(value, Decimal) else plain(value)
        return scope.escape(as_text(value)) if scope.escape else as_text(value)


class _ReleasedTemplate(Template):
    liquid = RELEASED


@lru_cache(maxsize=4096)
def template(source: str) -> Template:
    return Template(source)


def syntax_error(source: str) -> str:
    """What is wrong with a template, or nothing."""
    try:
        compiled = template(source)._compiled
        unknown = [name for name in compiled.filter_names() if name not in CURRENT.filters] if compiled else []
    except LiquidError as error:
        return str(error.message)
    return _("there is no filter “%(name)s”") % {"name": unknown[0]} if unknown else ""


def fill(shape: Any, data: paths.Data, meta: paths.Data) -> Any:
    """`shape`, a template or any nesting of them, with each one's value in its place."""
    if isinstance(shape, dict):
        return {name: fill(inner, data, meta) for name, inner in shape.items()}
    if isinstance(shape, list):
        return [fill(inner, data, meta) for inner in shape]
    return template(shape).value(data, meta)


def fill_key(shape: Any, data: paths.Data, meta: paths.Data) -> Any:
    """Like `fill`, for a value that ends in a key."""
    if isinstance(shape, dict):
        return {name: fill_key(inner, data, meta) for name, inner in shape.items()}
    if isinstance(shape, list):
        return [fill_key(inner, data, meta) for inner in shape]
    return template(shape).for_key.value(data, meta)


def templates_in(shape: Any) -> list[Template]:
    return [template(leaf) for _path, leaf in paths.leaves(shape) if isinstance(leaf, str)]
