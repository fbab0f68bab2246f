from django import template

from processors import stored_errors

register = template.Library()


@register.filter
def translated(error: str) -> str:
    """A stored error in the reader's language."""
    return stored_errors.translated(error)
