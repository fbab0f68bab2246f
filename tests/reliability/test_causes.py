import pytest

from reliability import causes


@pytest.mark.parametrize(
    "error",
    [
        "The column “name” (text) cannot hold “{}”.",
        "The column “price” (numeric) cannot hold “{0}”. It would become “{0}”.",
        "“{}” is not a number.",
        "price: “{}” is not a number.",
        "The amount “{}” is not a number.",
        "The version “{}” is not a number or a date.",
        "Line 2: ValueError: could not convert string to float: '{}'",
        "Line 2: ValueError: invalid literal for int() with base 10: '{}'",
    ],
)
def test_errors_that_differ_only_in_the_value_have_one_cause(error):
    assert causes.of(error.format("on request")) == causes.of(error.format("Tea “Ceylon” shop"))


@pytest.mark.parametrize(
    "error", ["The column “{}” (text) cannot hold “x”.", "The field “{}” is not a list.", "Line 2: KeyError: '{}'"]
)
def test_errors_about_different_fields_have_different_causes(error):
    assert causes.of(error.format("name")) != causes.of(error.format("price"))
