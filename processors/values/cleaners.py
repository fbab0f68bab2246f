"""The types that `validate` knows. Each gives a value's standard form, or says what the value is not."""

from collections.abc import Callable, Mapping
from typing import Any

from django.utils.translation import gettext_lazy as _

from processors.failures import Invalid
from processors.templates import as_text
from processors.values import dates, numbers

Options = Mapping[str, Any]
_INN_WEIGHTS = (3, 7, 2, 4, 10, 3, 5, 9, 4, 6, 8)
# Where the check digits are, by the number's length.
_INN_CHECK_PLACES = {10: [9], 12: [10, 11]}


def phone(value: Any, options: Options) -> str:
    import phonenumbers

    # A spreadsheet keeps a phone number as a float.
    text = as_text(value).strip().removesuffix(".0")
    # People often leave the plus off a foreign number.
    for spelling in (text, f"+{text}"):
        try:
            parsed = phonenumbers.parse(spelling, options["region"])
        except phonenumbers.NumberParseException:
            continue
        if phonenumbers.is_valid_number(parsed) and (spelling == text or _has_room_for_code(text)):
            return phonenumbers.format_number(parsed, phonenumbers.PhoneNumberFormat.E164)
    raise Invalid(_("is not a valid phone number."))


def _has_room_for_code(text: str) -> bool:
    """Whether `text` is too long to be a local number with a digit missing or added."""
    return sum(character.isdigit() for character in text) >= 12 or text.startswith("7")


def email(value: Any, _options: Options) -> str:
    import email_validator

    try:
        address = email_validator.validate_email(as_text(value).strip(), check_deliverability=False)
    except email_validator.EmailNotValidError:
        raise Invalid(_("is not a valid e-mail address.")) from None
    return address.normalized.lower()


def number(value: Any, options: Options) -> int | float | str:
    found = numbers.readings(value, numbers.DECIMAL_MARKS.get(options["decimal"], ""))
    if len(found) > 1:
        raise Invalid(_("can be read in two ways: set `decimal` to point or comma."))
    if not found:
        raise Invalid(_("is not a number."))
    return numbers.as_json(found[0])


def integer(value: Any, options: Options) -> int:
    if not isinstance(found := number(value, options), int):
        raise Invalid(_("is not a whole number."))
    return found


def date(value: Any, options: Options) -> str:
    found = dates.readings(value, options["date_order"])
    if len(found) > 1:
        raise Invalid(_("can be read in two ways: set `date_order` to dmy or mdy."))
    if not found:
        raise Invalid(_("is not a date."))
    return found[0].isoformat()


def inn(value: Any, _options: Options) -> str:
    """A Russian tax number: ten digits for a company, twelve for a person."""
    digits = "".join(as_text(value).split()).removesuffix(".0")
    # A spreadsheet drops a leading zero.
    if len(digits) in (9, 11):
        digits = digits.zfill(len(digits) + 1)
    places = _INN_CHECK_PLACES.get(len(digits))
    is_number = digits.isascii() and digits.isdigit() and set(digits) != {"0"}
    if places and is_number and all(_inn_check_digit(digits[:place]) == int(digits[place]) for place in places):
        return digits
    raise Invalid(_("is not a valid tax number."))


def _inn_check_digit(digits: str) -> int:
    weights = _INN_WEIGHTS[-len(digits) :]
    return sum(int(digit) * weight for digit, weight in zip(digits, weights, strict=True)) % 11 % 10


def text(value: Any, _options: Options) -> str:
    return " ".join(as_text(value).split())


CLEANERS: dict[str, tuple[Any, Callable[[Any, Options], Any]]] = {
    "phone": (_("Phone number"), phone),
    "email": (_("E-mail address"), email),
    "number": (_("Number"), number),
    "integer": (_("Whole number"), integer),
    "date": (_("Date"), date),
    "inn": (_("Tax number (INN)"), inn),
    "text": (_("Text, with spaces tidied"), text),
}
