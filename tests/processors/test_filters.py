import itertools
import json
import random
import re
from decimal import ROUND_HALF_UP, Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from processors.failures import Invalid
from processors.filters import limits, patterns
from processors.filters.environments import CURRENT
from processors.templates import in_html, in_json, local_time, template

LINES = [
    {"SKU": "a", "price": "1 000,10", "day": "04.03.2027"},
    {"SKU": "b", "price": "900", "day": "15.02.2027"},
    {"SKU": "a", "price": 0.2, "day": "2027-03-01"},
]
DATA = {"lines": LINES, "none": None, "big": "x" * 500_000, "odd": 'a"<'}


def value(source, **data):
    with local_time(ZoneInfo("Asia/Vladivostok")):
        return template(source if "{%" in source else "{{ " + source + " }}").value({**DATA, **data}, {})


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("'12.50' | round", 13),
        ("-12.5 | round", -13),
        ("2.675 | round: 2", 2.68),
        ("1250 | round: -2", 1300),
        ("1 | divided_by: 3 | times: 3 | floor", 1),
        ("10 | divided_by: 3", 10 / 3),
        ("'12345678901234567.89' | plus: 0.01", "12345678901234567.9"),
        ("-7.5 | modulo: 2", 0.5),
        ("'1 250,50' | at_least: 5", 1250.5),
        ("'1,250' | to_number: 'point'", 1250),
        ("2.665 | decimals", "2.67"),
        ("-0.001 | decimals", "0.00"),
        ("1250.505 | money: 'RUB', 'ru'", "1\xa0250,51\xa0₽"),
        ("1250.5 | money: 'JPY' | plus: 1", 1252),
        ("1250.5 | money", "1,250.50"),
        ("'04.03.2027' | date: '%Y-%m-%d'", "2027-03-04"),
        ("'03/04/2027' | parse_date: 'mdy'", "2027-03-04"),
        ("'040327' | parse_date: '%d%m%y'", "2027-03-04"),
        ("'20270304' | date: '%F'", "2027-03-04"),
        ("1804186800 | date: '%F %R %z'", "2027-03-05 05:00 +1000"),
        ("1804186800000 | date: '%F %R'", "2027-03-05 05:00"),
        ("'2027-03-05 05:00' | date: '%s %%s'", "1804186800 %s"),
        ("'Thu, 4 Mar 2027 19:00:00 GMT' | in_zone", "2027-03-05T05:00:00+10:00"),
        ("'now' | date: '%z'", "+1000"),
        ("now | date: '%z'", "+1000"),
        ("'2027-03-27T11:00Z' | in_zone: 'Europe/Berlin' | date_add: 1", "2027-03-28T12:00:00+02:00"),
        ("'2027-03-27T11:00Z' | in_zone: 'Europe/Berlin' | date_add: 24, 'hours'", "2027-03-28T13:00:00+02:00"),
        ("'31.01.2027' | date_add: 1, 'month'", "2027-02-28"),
        ("'04.03.2027' | date_diff: '2027-02-01'", 31),
        ("'04.03.2027' | date_diff: '2027-01-05', 'months'", 1),
        ("'04.05.2027' | end_of: 'quarter'", "2027-06-30"),
        ("'04.03.2027' | start_of: 'week'", "2027-03-01"),
        ("none | date: '%F' | default: '-'", "-"),
        ("lines | sum: 'price'", 1900.3),
        ("lines | sort: 'price' | map: 'price'", [0.2, "900", "1 000,10"]),
        ("lines | sort: 'day' | map: 'sku' | join: ''", "baa"),
        ("lines | where: 'price', 900 | size", 1),
        ("""'[{"n": 0}, {"n": false}, {"n": null}, {}]' | parse_json | where: 'n' | size""", 1),
        ("lines | map: 'absent'", [None] * 3),
        ("lines | group_by: 'sku'", [{"name": "a", "items": LINES[::2]}, {"name": "b", "items": [LINES[1]]}]),
        ("lines | json | parse_json", LINES),
        ("(1..3)", [1, 2, 3]),
        ("true | append: none", "true"),
        ("'abcdef' | truncate: 5", "ab..."),
        (r"'Счёт 12-34' | regex_replace: '(\d+)-(\d+)', '\2-\1'", "Счёт 34-12"),
        (r"'Счёт 12' | regex_extract: '(\w+) '", "Счёт"),
        (r"'1 and 22' | regex_extract_all: '\d+' | sum", 23),
        ("'abc' | regex_match: '^b'", False),
        ("'abc' | md5", "900150983cd24fb0d6963f7d28e17f72"),
        (
            "'what do ya want for nothing?' | hmac_sha256: 'Jefe'",
            "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
        ),
        ("{% if '900' < '1000' and '04.03.2027' > '15.02.2027' and '5.0' == 5 %}y{% endif %}", "y"),
        ("{% if false %}{% elsif '900' >= 900 and '007' != 7 and 'a' < 'b' %}y{% endif %}", "y"),
        ("{% unless '900' > '1000' %}y{% endunless %}", "y"),
        ("{% if '' == empty and none == nil and ' ' == blank and odd != blank and 1 != true %}y{% endif %}", "y"),
        ("{% case '5' %}{% when 4, 5 %}y{% endcase %}", "y"),
        ("{% assign all = '1,2' | split: ',' %}{% if all contains 2 %}y{% endif %}", "y"),
    ],
)
def test_values(source, expected):
    found = value(source)
    assert (found, type(found)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("'03/04/2027' | date: '%F'", "two ways"),
        ("'soon' | date: '%F'", "not a date"),
        ("46450 | date: '%F'", "not a date"),
        ("'31.02.2027' | date: '%F'", "not a date"),
        ("'now' | date: '%999999999Y'", "too long"),
        ("'now' | in_zone: 'Mars'", "Unknown time zone"),
        ("'now' | date_add: 1, 'moons'", "not one of"),
        ("'1,250' | plus: 1", "to_number"),
        ("'n/a' | at_most: 1", "not a number"),
        ("big | replace: 'x', ' ' | prepend: '+' | append: 'x' | abs", "not a number"),
        ("1 | money: 'ZZZ'", "currency"),
        ("lines | sum: 'sku'", "not a number"),
        ("lines | sum: 'prise'", "missing"),
        ("'03/04/2027 2027-01-01' | split: ' ' | sort", "two ways"),
        ("{% if '1,250' > 100 %}{% endif %}", "two ways"),
        ("{% if 'n/a' <= 100 %}{% endif %}", "not both"),
        ("{% for i in (1..odd) %}{% endfor %}", "not a number"),
        ("odd | parse_json", "not JSON"),
        ("odd | regex_match: '('", "is wrong"),
        ("big | replace: '', big", "over 4 MB"),
        ("big | replace: 'x', sub: big", "over 4 MB"),
        ("big | split: ''", "too long"),
        ("(1..9999) | join: big", "over 4 MB"),
        ("big | regex_replace: 'x', big", "over 4 MB"),
        ("big | regex_extract_all: '(?=(.*))'", "over 4 MB"),
        ("odd | regex_match: '((a{999}){999}){999}'", "repeats too much"),
        ("odd | regex_match: '(?R)'", "calls itself"),
        ("big | replace: 'x', '[' | parse_json", "not JSON"),
        ("'1e99' | times: '1e99'", "too large"),
        ("1 | round: 999999999", "too large"),
        ("{% for i in (1..999999999999) reversed %}{% endfor %}", "too long"),
        ("big" + " | json" * 40, "over 4 MB"),
        ("{% assign s = big %}{% for i in (1..99) %}{% assign s = s | append: s %}{% endfor %}", "over 4 MB"),
        ("{% assign s = big | split: ',' %}{% for i in (1..99) %}{% assign s = s | concat: s %}{% endfor %}", "4 MB"),
    ],
    ids=lambda text: text[:50],
)
def test_what_is_unclear_or_too_big_is_invalid(source, cause):
    with pytest.raises(Invalid, match=cause):
        value(source)


def test_slow_work_is_stopped(monkeypatch):
    monkeypatch.setattr(patterns, "SECONDS", 0.02)
    monkeypatch.setattr(limits, "SECONDS", 0.05)
    with pytest.raises(Invalid, match=r"pattern .* takes too long"):
        value("text | regex_match: '^(a|aa)+$'", text="a" * 90 + "!")
    with pytest.raises(Invalid, match="template takes too long"):
        value("{% for i in (1..99999) %}{% assign s = big | upcase %}{% endfor %}")
    with pytest.raises(Invalid, match="template takes too long"):
        value("text | strip_html", text=">" + "<!--" * 200_000)
    with pytest.raises(Invalid, match="template takes too long"):
        value("(1..99999) | find: big")


def test_a_capture_is_escaped_once():
    form = template("{% capture c %}{{ odd }}{% endcapture %}{{ c }}")
    assert (form.text(DATA, {}, in_html), form.text(DATA, {}, in_json)) == ("a&quot;&lt;", 'a\\"<')


def test_amounts_agree_with_decimal_arithmetic():
    chance = random.Random(1)
    for _ in range(300):
        price, count = Decimal(chance.randint(-(10**9), 10**9)) / 1000, chance.randint(1, 99)
        expected = (price * count).quantize(Decimal("0.01"), ROUND_HALF_UP)
        assert value("p | divided_by: 7 | times: n | times: 7 | decimals", p=str(price), n=count) == str(expected)


NUMBER_FILTERS = [
    "plus: 0.1", "minus: '1 000,5'", "times: 1.175", "divided_by: 7", "divided_by: 30000000", "modulo: 3", "round: 2",
    "ceil", "floor", "abs", "at_least: 1", "at_most: 9", "to_number", "decimals: 3", "money", "money: 'JPY'",
    "money: 'CHF', 'de_CH'", "sum",
]  # fmt: skip
DATE_FILTERS = [
    "date: '%s'", "date: '%d.%m.%Y %H:%M'", "date: '%a, %d %b %Y %T %z'", "parse_date", "in_zone", "in_zone: 'MSK+2'",
    "date_add: 5, 'hours'", "date_add: -1, 'months'", "start_of: 'week'", "end_of: 'year'",
]  # fmt: skip
LIST_FILTERS = [
    "sort: 'n'", "sort_natural: 'n'", "uniq: 'n'", "where: 'n'", "reject: 'n', 1", "reverse", "compact", "concat: v",
    "slice: 0, 3", "json | parse_json", "group_by: 'n' | map: 'items'",
]  # fmt: skip


@pytest.mark.parametrize(
    ("filters", "last", "make"),
    [
        (NUMBER_FILTERS, "plus: 0", lambda chance: chance.randint(-(10**8), 10**8) / 100),
        (DATE_FILTERS, "date_diff: 'now'", lambda chance: chance.randint(10**9, 2 * 10**9)),
        (LIST_FILTERS, "sum: 'n'", lambda chance: [{"n": str(chance.randint(1, 20))} for _ in range(5)]),
    ],
    ids=["numbers", "dates", "lists"],
)
def test_what_one_filter_gives_the_next_takes(filters, last, make):
    chance = random.Random(2)
    for first, second in itertools.product(filters, repeat=2):
        for _ in range(3):
            assert isinstance(value(f"v | {first} | {second} | {last}", v=make(chance)), int | float)


def test_any_two_filters_give_json_or_a_clear_failure():
    chance = random.Random(3)
    samples = [None, True, 5, -2.5, "", "a b", "1,250", "04.03.2027", "day", "%F", "price", LINES, [1, None], {"a": 1}]
    worked = 0
    for first, second in itertools.product(CURRENT.filters, repeat=2):
        if chance.random() < 0.75:
            continue
        calls = [name + chance.choice(["", ": a", ": a", ": a, b"]) for name in (first, second)]
        try:
            found = value("v | " + " | ".join(calls), **{name: chance.choice(samples) for name in "vab"})
        except Invalid:
            continue
        assert json.loads(json.dumps(found, allow_nan=False)) == found, calls
        worked += 1
    assert worked > 50


def test_the_manual_lists_every_filter():
    page = (Path(__file__).parents[2] / "docs/templates.md").read_text()
    first_cells = " ".join(re.findall(r"^\| (`.+?) \|", page, re.MULTILINE))
    assert sorted(re.findall(r"`(\w+)`", first_cells)) == sorted(CURRENT.filters)
