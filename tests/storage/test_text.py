"""The quick way to JSON gives the very text that releases have stored and hashed."""

from unittest import mock

from hypothesis import example, given
from hypothesis import strategies as st

from storage import text

texts = st.text(st.characters(exclude_categories=()), max_size=5)
values = texts | st.integers() | st.booleans() | st.none() | st.floats() | st.decimals() | st.lists(texts, max_size=1)


@given(st.dictionaries(texts, values, max_size=3))
@example({"b": "".join(map(chr, range(0x7F))), "a": -(2**63)})
@example({"\x7f": "\x7f"})
@example({"ж\u2028": "😀", "big": 2**64})
def test_it_is_spelt_as_by_the_standard_library(record):
    quick = text.dumps(record), text.canonical(record)
    with mock.patch.object(text, "_flat_json", return_value=""):
        assert quick == (text.dumps(record), text.canonical(record))
