import re
from pathlib import Path

import pytest
import yaml

from config.funnel_file import exporting, importing
from funnels.models import Funnel, Processor
from processors.models import Connection
from tests.driver import FORM, PING, SAVE, funnel_document, step

HERE = Path(__file__).parent
EXAMPLE = (HERE / "site-leads.yaml").read_text()
PAGES = [*HERE.parents[1].glob("README.md"), *sorted(HERE.parents[1].glob("docs/*.md"))]
IN_THE_MANUAL = [
    pytest.param(block, id=page.name)
    for page in PAGES
    for block in re.findall(r"^```yaml\n((?:format|slug):.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
]


@pytest.mark.parametrize("block", IN_THE_MANUAL)
def test_the_manuals_examples_import(sluice, block):
    assert f"Created {yaml.safe_load(block)['slug']}." in sluice.load_text(block)


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_an_export_makes_the_same_funnel_elsewhere_without_secrets(sluice, flags):
    sluice.load_text(EXAMPLE)
    exported = sluice.command("export_funnel", "site-leads", *flags)
    Funnel.objects.all().delete()
    Connection.objects.all().delete()
    sluice.load_text(exported)
    assert sluice.command("export_funnel", "site-leads", *flags) == exported
    assert "s3cret" not in exported
    assert "an-example-token" not in exported
    document = yaml.safe_load(exported)
    steps = {each["name"]: each for each in document["processors"]}
    assert (document["schedule"]["at"], document["schedule"]["time_zone"]) == ("09:00", "MSK+2")
    assert (steps["clean"]["after"], steps["deal"]["after"]) == (["form", "upload"], ["large.yes"])
    assert (steps["ping"]["delay"], steps["ping"]["window"]["to"]) == ("3d", "18:00")
    assert steps["small"]["run_at"] == "2027-03-01 10:00+03:00"


def test_secrets_are_encrypted_and_kept_when_left_out(sluice):
    sluice.load_text(EXAMPLE)
    assert not re.search("s3cret|an-example-token", str([*Connection.objects.values(), *Processor.objects.values()]))
    exported = sluice.command("export_funnel", "site-leads")
    assert "Warning" not in sluice.load_text(exported)
    assert "stored secrets now go there" in sluice.load_text(exported.replace("crm.example", "new.example"))
    assert Connection.objects.get().secrets == {"token": "s3cret"}
    assert Processor.objects.get(name="form").secrets == {"token": "an-example-token-0123456789"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_scalars_are_text_and_null_is_left_out(sluice, encoding):
    text = r"""
        slug: 007
        name: no
        owner: admin
        deputy: ~
        schedule: {at: 9:30, enabled: null}
        processors:
          - {name: on, kind: webhook, run_size: "", config: {key: null, token: ~}}
          - {name: 1.10, kind: set, config: {fields: {a: 007, b: no, c: 09:00, d: "Да \ud83d\ude00"}}}
    """
    sluice.load_text(text.replace("\n", "\r\n").encode(encoding))
    document = sluice.json("export_funnel", "007")
    assert (document["name"], document["schedule"]) == ("no", {"at": "09:30"})
    assert document["processors"][0] == {"name": "on", "kind": "webhook"}
    assert document["processors"][1]["config"]["fields"] == {"a": "007", "b": "no", "c": "09:00", "d": "Да 😀"}


WRONG = [
    ("format: 1", "format: 2", "format: This release reads format 1"),
    ("hourly_limit", "hourly_limt", "Did you mean “hourly_limit”?"),
    ("key_field", "keyfield", "deal: config: Unknown key “keyfield”. Did you mean “key_field”?"),
    ("every_minutes", "every_minute", "schedule: Unknown key"),
    ("from: 10:00", "form: 10:00", "ping: window: Unknown key “form”. Did you mean “from”?"),
    ("kind: table", "kind: tabel", "small: kind: Unknown kind “tabel”. Did you mean “table”?"),
    ("owner: admin", "owner: nobody", "owner: There is no user"),
    ("owner: admin", "owner: [admin]", "owner: Expected one value"),
    ("owner: admin", "", "owner: This field is required"),
    ("owner: admin", r'owner: "a\0"', "cannot be stored"),
    ("owner: admin", "owner: admin\nowner: admin", "line 5: The key “owner” is given twice"),
    ("slug: site-leads", "slug: site leads", "slug: "),
    ("at: 09:00", "at: 25:00", "schedule: at: Write a time of day"),
    ("MSK+2", "Mars/Base", "schedule: time_zone: "),
    ("days: [mon,", "days: [mun,", "schedule: days: "),
    ("auto_reprocess: true", "auto_reprocess: perhaps", "auto_reprocess: Write true or false"),
    ("run_size: 10000", "run_size: 0", "deal: run_size: "),
    ("run_size: 10000", "run_size: " + "9" * 30, "deal: run_size: "),
    ("delay: 3d", "delay: soon", "ping: delay: "),
    ("2027-03-01 10:00", "2027-02-30 10:00", "small: run_at: "),
    ("2027-03-01 10:00", "0001-01-01 00:00", "small: run_at: "),
    ("[large.no]", "[large]", "small: “large” decides"),
    ("[large.no]", "[larg.no]", "small: after: There is no processor “larg”"),
    ("[form, upload]", "[form, small]", "loop"),
    ("name: small", "name: large", "large: Two processors"),
    ('"form-{{ id }}"', "{{ id }}", "line 17: Put a template in quotes"),
    ("form-{{ id }}", "form-{{ id", "form: config: key: The template is wrong"),
    ("| default", "| defualt", "no filter “defualt”"),
    ("op: gt", "op: more", "large: config: conditions: “more” is not one of"),
    ("value: 1000", "value: [much]", "only against a number or a date"),
    ("phone: phone", "phone: fone", "clean: config: fields: “fone”"),
    ("connection: crm,", "connection: erp,", "ping: config: connection: There is no http connection"),
    ("https://crm", "crm", "connections: crm: url: "),
    ("token: s3cret", "auth: header, token_name: Ключ", "connections: crm: token_name: "),
    ("calls_per_second: 5", "calls_per_second: nan", "crm: calls_per_second: "),
    ("an-example-token-0123456789", "short", "form: config: token: "),
    ("    kind: set", "\tkind: set", "line 26: This is not valid YAML"),
    (EXAMPLE, "", "slug: This field is required"),
    (EXAMPLE, "- a", "Expected names"),
    (EXAMPLE, '{"slug": "a"\n"owner": "admin"}', "line 2: This is not valid JSON"),
]


def test_a_wrong_file_gets_one_line_with_its_place_and_changes_nothing(sluice):
    sluice.load_text(EXAMPLE.replace("Site leads", "Before").replace("/api", "/before"))
    before = exporting.document(Funnel.objects.get())
    for old, new, expected in WRONG:
        error = sluice.load_text(EXAMPLE.replace(old, new, 1), status=2)
        assert expected in error
        assert "funnel.yaml: " in error
        assert "\n" not in error
        assert exporting.document(Funnel.objects.get()) == before, new


def test_a_rename_keeps_keys_and_a_removal_needs_force(sluice, crm):
    sluice.load(FORM, PING, crm=crm)
    sluice.post({"id": 1})
    sluice.drain()
    renamed = funnel_document(FORM, step(PING, name="tell", was="ping"))
    for _again in range(2):
        importing.import_document(renamed)
        assert Processor.objects.get(name="tell").keys.count() == 1
    without = yaml.safe_dump(funnel_document(FORM, SAVE))
    assert "--force" in sluice.load_text(without, status=2)
    sluice.load_text(without, "--force")
    assert list(sluice.json("status", "leads")["processors"]) == ["form", "save"]


def test_a_step_with_unfinished_packets_stays_even_with_force(sluice):
    sluice.load(FORM, step(SAVE, mode="manual"))
    sluice.post({"id": 1})
    sluice.drain()
    assert "unfinished packets (1)" in sluice.load_text(yaml.safe_dump(funnel_document(FORM)), "--force", status=2)
    assert sluice.packets("save") == {"waiting": 1}
