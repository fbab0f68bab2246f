import csv
import io
import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from processors.files import reader
from processors.files.base import Options, Unreadable

CLEAN = "id,Имя,zip,amount,created\n1,Анна Петрова,012345,1250.50,2027-03-04\n2,Пётр Орлов,190000,-3.25,2027-03-15\n"
ROWS = [
    {"id": "1", "Имя": "Анна Петрова", "zip": "012345", "amount": "1250.50", "created": "2027-03-04"},
    {"id": "2", "Имя": "Пётр Орлов", "zip": "190000", "amount": "-3.25", "created": "2027-03-15"},
]
SEMICOLONS = CLEAN.replace(",", ";")


def arrivals(content, **options):
    stream = io.BytesIO(content.encode() if isinstance(content, str) else content)
    layout = reader.survey(stream, Options(**options))
    return [arrival for arrival, _cursor in reader.read(stream, "leads.csv", layout)]


def rows(content, **options):
    found = arrivals(content, **options)
    assert [arrival.problem for arrival in found if arrival.problem] == []
    return [arrival.data for arrival in found]


def column(values, name="value", **options):
    content = f"who;{name}\n" + "".join(f"x;{value}\n" for value in values)
    return [row[name] for row in rows(content, **options)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1251"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_give_the_same_rows(encoding, line_end):
    assert rows(CLEAN.replace("\n", line_end).encode(encoding)) == ROWS


SAVED = {
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "sep line": "sep=^\n" + CLEAN.replace(",", "^"),
    "spaces": CLEAN.replace(",", " , "),
    "padded quotes": CLEAN.replace("Анна Петрова", ' "Анна Петрова" '),
    "title": "Leads, March\n\n" + CLEAN,
    "padded title": "Leads;;;;\n;;;;\n" + SEMICOLONS,
    "titles with commas": "Leads, March\nMoscow, Tver\n" + SEMICOLONS.replace(".", ","),
    "export details": "Report,Leads\nDate,2027-04-01\nBy,Sales\nRows,2\n" + CLEAN,
    "group names": ",Person,,Deal,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n  \n,,,,\n"),
    "trailing columns": CLEAN.replace("\n", ",,\n"),
    "repeated header": CLEAN.replace("\n2,", "\n\ufeffID,Имя,ZIP,amount,created\n2,"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "text formula": CLEAN.replace("012345", '="012345"'),
    "decomposed letters": CLEAN.replace("ё", "е\u0308").replace(" ", "\xa0"),
    "NUL padding": CLEAN.replace("Орлов", "Орлов\0\0") + "\0" * 50,
    "no last line end": CLEAN.rstrip(),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it_equals_the_clean_one(how):
    assert rows(SAVED[how]) == ROWS


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Müller", "cp1252"), ("São João", "cp1252"), ("5 €", "cp1252"), ("Ян", "cp1251"), ("№ 5", "cp1251")],
)
def test_one_short_value_tells_the_windows_encodings_apart(text, encoding):
    assert rows(f"id,name\n1,{text}\n".encode(encoding)) == [{"id": "1", "name": text}]


def test_the_encoding_is_found_after_a_megabyte_of_ascii():
    content = "id,name\n" + f"1,{'a' * 500}\n" * 3000 + "2,Анна\n"
    assert rows(content.encode("cp1251"))[-1]["name"] == "Анна"


@pytest.mark.parametrize("encoding", ["koi8-r", "cp866"])
def test_another_encoding_is_asked_for(encoding):
    with pytest.raises(Unreadable, match="set `encoding`"):
        rows(CLEAN.encode(encoding))
    assert rows(CLEAN.encode(encoding), encoding=encoding) == ROWS


def test_valid_utf8_may_hold_the_replacement_character():
    assert rows("id,name\n1,M\ufffdller\n") == [{"id": "1", "name": "M\ufffdller"}]


@pytest.mark.parametrize(("text", "encoding"), [("à voir", "cp1252"), ("НДС 20%", "cp1251"), ("г. Уфа", "cp1251")])
def test_short_values_that_mislead_a_general_detector(text, encoding):
    assert rows(f"id,name\n1,{text}\n".encode(encoding)) == [{"id": "1", "name": text}]


def test_a_bad_byte_spoils_only_its_row():
    first, second = arrivals(CLEAN.encode().replace(b"190000", b"19\xff"))
    assert (first.data, first.problem) == (ROWS[0], "")
    assert second.data["zip"] == "19\ufffd"
    assert "Row 3" in second.problem


def test_row_numbers_are_those_of_a_spreadsheet():
    found = arrivals('sep=,\nLeads\n\nid,note\n1,"two\r\nlines"\n\n2,x\n')
    assert [arrival.meta for arrival in found] == [{"file": "leads.csv", "row": row} for row in (4, 6)]
    assert found[0].data["note"] == "two\nlines"


def test_no_cell_is_lost_to_a_duplicate_or_missing_name():
    assert rows("phone,Phone,phone_2,,note\n1,2,3,4,5\n6,7\n") == [
        {"phone": "1", "Phone_3": "2", "phone_2": "3", "column_4": "4", "note": "5"},
        {"phone": "6", "Phone_3": "7", "phone_2": "", "note": ""},
    ]


def test_a_row_with_extra_cells_is_a_problem_and_is_kept_whole():
    bad, good = arrivals("name,city\nAnna,Moscow,Russia\nBob,Tver\n")
    assert bad.data == {"name": "Anna", "city": "Moscow", "column_3": "Russia"}
    assert bad.problem == "leads.csv: Row 2: There are 3 cells, but 2 columns."
    assert (good.data, good.problem) == ({"name": "Bob", "city": "Tver"}, "")


@pytest.mark.parametrize("last", ["Carl", '"Carl"'])
def test_an_open_quote_does_not_swallow_the_next_rows(last):
    found = arrivals(f'id,name\n1,"Anna\n2,Bob\n3,{last}\n')
    assert [(each.data["name"], bool(each.problem)) for each in found] == [
        ('"Anna', True),
        ("Bob", False),
        ("Carl", False),
    ]


def test_a_totals_row_is_not_passed_as_a_record():
    assert [bool(each.problem) for each in arrivals(CLEAN + "Итого,,,1247.25,\n")] == [False, False, True]


def test_a_row_of_units_is_not_passed_as_a_record():
    found = arrivals(CLEAN.replace("created\n", "created\n,,,RUB,\n"))
    assert [bool(each.problem) for each in found] == [True, False, False]


def test_a_list_of_one_column_may_have_a_title():
    assert rows("Call today\n\nphone\n+79161234567\n") == [{"phone": "+79161234567"}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1251"])
def test_a_long_file_resumes_at_the_right_place(encoding):
    lines = "".join(f'{index},"я\r\n{"ю" * (index % 40)}я"\r\n' for index in range(9000))
    stream = io.BytesIO(f"id,note\r\n{lines}".encode(encoding))
    layout = reader.survey(stream, Options())
    whole = list(reader.read(stream, "f", layout))
    assert [each.meta["row"] for each, _cursor in whole] == list(range(2, 9002))
    assert list(reader.read(stream, "f", layout, whole[8000][1])) == whole[8001:]


def test_a_file_without_a_header_is_asked_about():
    with pytest.raises(Unreadable, match=r"Row 1 has “1”.*`header_row`"):
        rows("1,Anna\n2,Bob\n")
    assert rows("1,Anna\n2,Bob\n", header_row=0)[0] == {"column_1": "1", "column_2": "Anna"}


def test_one_column_may_hold_commas():
    assert rows("name\nAnna\nOrlov, Petr, Jr\nBob\nEva\n")[1] == {"name": "Orlov, Petr, Jr"}
    with pytest.raises(Unreadable, match="`header_row`"):
        rows("name\nKim, Olga\nOrlov, Petr\n")
    assert rows("name\nKim, Olga\nOrlov, Petr\n", header_row=1)[0] == {"name": "Kim, Olga"}


def test_lists_in_cells_do_not_become_the_delimiter():
    assert rows("id,tags\n1,a;b;c;d\n2,e;f;g;h\n")[0] == {"id": "1", "tags": "a;b;c;d"}


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        (["1 250,50", "3,5", "7"], ["1250.50", "3.5", "7"]),
        (["1.250", "1.234.567,25"], ["1250", "1234567.25"]),
        (["1,250", "1,234.50"], ["1250", "1234.50"]),
        (["1,250", "0,5"], ["1.250", "0.5"]),
        (["1\u202f250", "1'250.5", "1 250,500"], ["1250", "1250.5", "1250.500"]),
        (["−1,5", "(2,5)", "3,5-", "n/a", ""], ["-1.5", "-2.5", "-3.5", "n/a", ""]),
        (["03/04/2027", "13/04/2027"], ["2027-04-03", "2027-04-13"]),
        (["3/4/2027", "4/13/27 1:05 PM"], ["2027-03-04", "2027-04-13T13:05:00"]),
        (["4.3.2027 13:00 pm", "4.3.2027 13:00 am"], ["2027-03-04T13:00:00", "4.3.2027 13:00 am"]),
        (["4.3.2027 12:00 am", "4.3.2027 25:00 pm"], ["2027-03-04T00:00:00", "4.3.2027 25:00 pm"]),
        (["03.04.2027", "4 марта 2027", "soon"], ["2027-04-03", "2027-03-04", "soon"]),
        (["04/04/2027", "2027/03/04"], ["2027-04-04", "2027-03-04"]),
        (["2027-03-04 10:30", "2027-03-04 10:30:00Z"], ["2027-03-04T10:30:00", "2027-03-04T10:30:00Z"]),
    ],
)
def test_numbers_and_dates_come_out_clean(typed, clean):
    assert column(typed) == clean


@pytest.mark.parametrize(
    "values",
    [
        ["007", "012 345", "12345678901234567890123", "7.91612E+10"],
        ["+34 612 345 678", "8 916 123 45 67"],
        ["192.168.100.200", "10.100.100.100"],
        ["1.2.10", "1.3.11"],
        ["1,2", "3,4,5"],
        ["1.250", "2.500"],
        ["$1,250.50", "15 €"],
        ["call", "write", "1,250"],
    ],
)
def test_what_is_not_evidently_a_number_stays_as_typed(values):
    assert column(values) == values


def test_a_column_stays_as_typed_by_its_name_or_by_the_setting():
    assert column(["612 345 678"], name="Mobile phone") == ["612 345 678"]
    assert column(["10-11-12"], name="Bank", text_columns=["bank"]) == ["10-11-12"]


@pytest.mark.parametrize(
    ("values", "setting", "clean"),
    [
        (["7", "1,250"], {"decimal": "comma"}, "1.250"),
        (["7", "1,250"], {"decimal": "point"}, "1250"),
        (["0.5", "1,250", "0,5"], {"decimal": "point"}, "1250"),
        (["", "03/04/2027"], {"date_order": "mdy"}, "2027-03-04"),
        (["13/01/2027", "03/04/2027", "01/13/2027"], {"date_order": "dmy"}, "2027-04-03"),
    ],
)
def test_an_ambiguity_names_the_row_the_value_and_the_setting(values, setting, clean):
    with pytest.raises(Unreadable, match=f"Row 3, column “value”: “{values[1]}”.*`{min(setting)}`"):
        column(values)
    assert column(values, **setting)[1] == clean


def test_evidence_counts_from_the_end_of_the_file_and_from_other_columns():
    assert column(["03/04/2027"] * 2500 + ["03/14/2027"])[0] == "2027-03-04"
    assert rows("qty;sum\n1.200;15,5\n") == [{"qty": "1200", "sum": "15.5"}]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"PK\x03\x04\x14\0", "XLSX"),
        (b"<?xml version='1.0'?><a>", "XML"),
        (bytes(range(256)), "not a text file"),
        (CLEAN.encode("utf-16")[:-1], "cut off"),
        (b'id,"name\n1,Anna\n', "Row 1, the header"),
    ],
)
def test_a_corrupt_file_is_refused_with_its_cause(content, cause):
    with pytest.raises(Unreadable, match=cause):
        rows(content)


def test_a_stream_that_cannot_seek_is_read():
    out, into = os.pipe()
    os.write(into, CLEAN.encode())
    os.close(into)
    with open(out, "rb") as pipe, reader.seekable(pipe) as stream:
        layout = reader.survey(stream, Options())
        assert [each.data for each, _cursor in reader.read(stream, "pipe", layout)] == ROWS


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(st.tuples(*[st.text('aя😀,;"\t\n ', max_size=6).map("x{}x".format)] * 3), max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-16"]),
)
def test_what_a_csv_writer_wrote_comes_back(table, delimiter, encoding):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("a", "b", "c"), *table])
    assert [tuple(row.values()) for row in rows(text.getvalue().encode(encoding))] == table


PIECES = [b",", b";", b'"', b"\r", b"\n", b"\0", b" ", b"a", b"1", b"\xff", "я".encode(), b"3/14/27"]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=40), st.sampled_from([b"", b"a,b\n"]))
def test_any_bytes_are_refused_or_can_be_resumed_after_every_row(pieces, header):
    stream = io.BytesIO(header + b"".join(pieces))
    try:
        layout = json.loads(json.dumps(reader.survey(stream, Options())))
    except Unreadable:
        return
    whole = list(reader.read(stream, "f", layout))
    for index, (_arrival, cursor) in enumerate(whole, 1):
        assert list(reader.read(stream, "f", layout, cursor)) == whole[index:]


def test_a_page_is_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(reader, "PAGE_BYTES", 250_000)
    stream = io.BytesIO("".join(json.dumps({"id": n, "text": "x" * 100_000}) + "\n" for n in range(10)).encode())
    pages = list(reader.pages(stream, "a.jsonl", reader.survey(stream, Options(), "a.jsonl"), None, 2000))
    assert [[each.data["id"] for each in arrivals] for arrivals, _cursor in pages] == [
        [0, 1, 2],
        [3, 4, 5],
        [6, 7, 8],
        [9],
    ]
