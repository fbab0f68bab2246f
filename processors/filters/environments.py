"""The two Liquid environments: the current one, and that of 0.1.0, in which keys are still rendered."""

from functools import wraps
from typing import Any, ClassVar, TextIO

from liquid import BoundTemplate, Environment, RenderContext, StrictDefaultUndefined
from liquid.builtin.output import Output, OutputNode

from processors.filters import arithmetic, expressions, lists, patterns, released, texts, times
from processors.filters.limits import LOOP_LIMIT, OUTPUT_LIMIT, VALUE_LIMIT, Filter, bounded
from processors.filters.values import as_text, defined

# Liquid's filters that take a list or any value. The rest of those that Sluice keeps work on text.
_NOT_ON_TEXT = ("concat", "first", "last", "reverse", "size", "slice")
# Left as they are, so that the commonest templates give the same in a key as anywhere else.
_UNCHANGED = ("strip", "downcase", "upcase")
# Their first argument is a count.
_COUNTING = ("truncate", "truncatewords")


class _EscapedOutputNode(OutputNode):
    def render_to_output(self, context: RenderContext, buffer: TextIO) -> int:
        text = as_text(defined(self.expression.evaluate(context)))
        escape = getattr(context.globals, "escape", None)
        return buffer.write(escape(text) if escape else text)


class _EscapedOutput(Output):
    node_class = _EscapedOutputNode


class Liquid(Environment):
    loop_iteration_limit = LOOP_LIMIT
    local_namespace_limit = VALUE_LIMIT
    output_stream_limit = OUTPUT_LIMIT
    shorthand_indexes = True
    node_classes: ClassVar[dict[type, type]]

    def setup_tags_and_filters(self, *, extra: bool = False) -> None:
        super().setup_tags_and_filters(extra=extra)
        self.add_tag(_EscapedOutput)
        # These write values without escaping them, or load other templates.
        for tag in ("echo", "cycle", "include", "render"):
            del self.tags[tag]
        self.filters["strip_html"] = texts.strip_html
        self.filters.update(self.own_filters())

    def own_filters(self) -> dict[str, Filter]:
        raise NotImplementedError

    def compile(self, source: str) -> BoundTemplate:
        compiled = self.from_string(source)
        expressions.apply(self.node_classes, compiled)
        return compiled


class _Released(Liquid):
    node_classes = expressions.RELEASED

    def own_filters(self) -> dict[str, Filter]:
        return released.filters(self.filters)


class _Current(Liquid):
    node_classes = expressions.CURRENT

    def own_filters(self) -> dict[str, Filter]:
        own = arithmetic.FILTERS | times.FILTERS | lists.FILTERS | texts.FILTERS | patterns.FILTERS
        found = {}
        for name, function in (self.filters | own).items():
            if name == "default":
                # The one filter that takes a missing field.
                continue
            on_text = name not in own and name not in _NOT_ON_TEXT + _UNCHANGED
            found[name] = _on_plain_values(name, bounded(name, function), on_text=on_text)
        return found


def _on_plain_values(name: str, function: Filter, *, on_text: bool) -> Filter:
    """Left to itself, Liquid would write nil as `None`, and a list as Python does."""

    @wraps(function)
    def apply(*values: Any, **options: Any) -> Any:
        given = [list(value) if isinstance(defined(value), range | tuple) else value for value in values]
        if on_text:
            given = [as_text(value) for value in given]
        if name in _COUNTING and len(given) > 1:
            given[1] = arithmetic.whole(given[1])
        return function(*given, **options)

    return apply


CURRENT = _Current(undefined=StrictDefaultUndefined)
RELEASED = _Released(undefined=StrictDefaultUndefined)
