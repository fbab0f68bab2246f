"""Taking a funnel to another installation, and names that used to get in the way."""

import pytest
import yaml
from django.contrib.auth.models import User
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse

from config import examples
from config.funnel_file import copying, exporting, importing, parsing, versions
from config.server.first_start import DEMO
from funnels.models import Funnel, Processor
from processors.models import Connection, Table, Variable
from tests.config.admin.conftest import sign_in
from tests.config.api.conftest import Script
from tests.driver import DEAL, FORM, LABEL, SAVE, funnel_document, step
from tests.factories import UserFactory
from tests.fakes.crm import TOKEN

IMPORT = "/admin/funnels/funnel/import/"
SECRETS = {
    "url": "https://portal.example.com/rest/1/abcdefgh12345678/",
    "token": "123456:a-token",
    "api_key": "a-key",
    "signing_secret": "whsec_test",
}
SETTINGS = {
    "http": {"url": "https://api.example.com", "token": SECRETS["token"]},
    "bitrix24": {"url": SECRETS["url"]},
    "dadata": {"api_key": SECRETS["api_key"]},
    "headhunter": {"token": SECRETS["token"], "contact": "me@example.com"},
}


def foreign(crm):
    """An export that names users, a value, keys and a table."""
    paths = {name: f"{path}{'&' if '?' in path else '?'}key=<secret>" for name, path in DEAL["config"].items()}
    find = {"name": "find", "kind": "lookup", "config": {"table": "our clients", "value": "{{ meta.vars.site }}"}}
    steps = [
        step(FORM, {"signature": "stripe"}),
        step(DEAL, paths | {"connection": "crm"}),
        step(find, {"if_missing": "pass"}),
    ]
    connections = {"crm": {"kind": "http", "url": crm.url}}
    return yaml.safe_dump(funnel_document(*steps, connections=connections, owner="olga", deputy="pavel"))


def questions(page):
    return {field.name: field for each in page.context["sections"] for field in each.form}


def secrets_and_tables():
    steps = Processor.objects.exclude(config={})
    secrets = {each.name: each.secrets for each in Connection.objects.all()}
    return secrets, [each.secrets.get("signing_secret") for each in steps], {*Table.objects.values_list("name")}


def test_every_export_imports_on_a_fresh_installation(sluice, web):
    """One test, since each would spend longer on emptying the database than on its funnel."""
    documents = [
        *map(examples.document, examples.TITLES),
        *(parsing.parse(p.read_bytes()) for p in DEMO.glob("*.yaml")),
    ]
    for document in documents:
        for connection in document.get("connections", {}).values():
            connection |= SETTINGS.get(connection["kind"], {"token": SECRETS["token"]})
        if document["slug"] == "stripe-to-teams":
            document["processors"][0]["config"]["signing_secret"] = SECRETS["signing_secret"]
        funnel = importing.import_document(document | {"owner": UserFactory(username="olga").username}).funnel
        exported, before = exporting.as_yaml(funnel), secrets_and_tables()
        for rows in (Funnel.objects, Connection.objects, Table.objects, User.objects.filter(username="olga")):
            rows.all().delete()

        asked = questions(web.post(IMPORT, {"file": SimpleUploadedFile("funnel.yaml", exported.encode())}))
        answers = {name: SECRETS.get(name.split("-")[-1]) or field.value() or "" for name, field in asked.items()}
        assert web.post(IMPORT, {**answers, "asked": "yes"}).status_code == 302, document["slug"]
        assert exporting.as_yaml(Funnel.objects.get()) == exported.replace("owner: olga", "owner: admin")
        assert secrets_and_tables() == before
        assert {each.config["table"] for each in Processor.objects.all() if "table" in each.config} == {
            name for (name,) in before[2]
        }
        for model in (Funnel, Connection, Table):
            model.objects.all().delete()


def test_the_import_asks_for_all_that_is_missing_and_takes_all_or_nothing(sluice, web, crm, admin):
    asked = questions(web.post(IMPORT, {"text": foreign(crm)}))
    answers = {
        "owner": admin.pk,
        "deputy": "",
        "value-site": "shop",
        "connections-crm-token": TOKEN,
        "connections-crm-secret_headers": "",
        "processors-form-signing_secret": "whsec_test",
        "processors-deal-find_path:?key:1/1": "k3y",
    }
    assert [*answers] == [name for name in asked if name not in ("file", "text", "replace", "force")]
    form = {**answers, "text": foreign(crm), "asked": "yes"}
    refused = web.post(IMPORT, {**form, "processors-form-signing_secret": "wrong"})
    assert "whsec_" in questions(refused)["processors-form-signing_secret"].errors[0]
    assert TOKEN not in refused.text
    assert [model.objects.count() for model in (Funnel, Connection, Variable, Table)] == [0, 0, 0, 0]

    assert "“our clients” is new and empty" in web.post(IMPORT, form, follow=True).text
    assert (Variable.objects.get().value, Connection.objects.get().secrets) == ("shop", {"token": TOKEN})
    assert Processor.objects.get(name="deal").build().config["update_path"] == "/deals/{{ meta.remote_id }}?key=k3y"


def test_a_builder_is_not_asked_for_a_connections_secrets(sluice, client, crm):
    sign_in(client, "Builder")
    text = yaml.safe_dump(funnel_document(FORM, connections={"crm": {"kind": "telegram"}}))
    page = client.post(IMPORT, {"text": text})
    assert ("Ask an administrator" in page.text, 'type="password"' in page.text) == (True, False)


def test_the_command_and_the_api_name_all_that_is_missing_at_once(sluice, crm):
    api = Script(sluice.command("api_token", "create", "admin").strip())
    for said in (sluice.load_text(foreign(crm), status=2), str(api("PUT", "funnels/leads", foreign(crm), status=400))):
        named = ["“olga”", "“pavel”", "meta.vars.site", "vars set", "form: config: signing_secret", "key=<secret>"]
        assert [each for each in [*named, "--expand-env"] if each not in said] == []


def test_the_command_makes_tables_and_warns_of_a_connection_without_secrets(sluice, crm):
    rows = {"name": "rows", "kind": "table_rows", "config": {"table": "clients"}}
    said = sluice.load_text(
        yaml.safe_dump(funnel_document(rows, connections={"crm": {"kind": "http", "url": crm.url}}))
    )
    assert ("“crm” has no secrets" in said, "“clients” is new and empty" in said) == (True, True)
    assert sluice.table("clients") == []


def test_the_examples_are_linked_once_there_are_funnels(sluice, web):
    sluice.load(FORM)
    link = f'href="{reverse("admin:funnels_funnel_examples")}"'
    pages = ["/admin/", "/admin/funnels/funnel/", "/admin/funnels/funnel/add/"]
    assert [web.get(page).text.count(link) for page in pages] == [1, 2, 2]
    sign_in(web, "Viewer")
    assert [web.get(page).text.count(link) for page in pages[:2]] == [0, 0]


def test_a_cyrillic_name_gets_a_readable_slug_and_the_empty_funnel_can_be_copied(sluice, web, admin):
    page = "/admin/funnels/funnel/add/"
    form = {name: field.value() for name, field in questions(web.get(page)).items() if field.value() is not None}
    for _twice in range(2):
        web.post(page, {**form, "name": "Заявки с сайта"})
    copying.duplicate(Funnel.objects.first(), "Copy", "copy", admin)
    assert {each.slug for each in Funnel.objects.all()} == {"zayavki-s-sayta", "zayavki-s-sayta-2", "copy"}


def test_a_tables_name_is_any_plain_words(sluice, web):
    names = ["small leads", "Малые заявки (2027/1)"]
    watch = {"name": "watch", "kind": "table_change", "config": {"table": names[0]}}
    sluice.load(FORM, step(SAVE, {"table": names[0]}), watch, step(SAVE, {"table": names[1]}, name="copy"))
    sluice.post({"id": 1})
    sluice.drain()
    assert [sluice.table(name) for name in names] == [[{"id": 1}]] * 2
    added = [web.post("/admin/processors/table/add/", {"name": name}) for name in ("big leads", "a  b", "{{ city }}")]
    assert [page.status_code for page in added] == [302, 200, 200]


@pytest.mark.parametrize("word", ["null", "~"])
def test_a_text_that_says_null_survives_an_export_a_restore_and_a_copy(sluice, admin, word):
    steps = [FORM, step(LABEL, {"fields": {"a": word}}, name=word), step(SAVE, {"table": word}, after=word)]
    funnel = sluice.load(*steps, name=word, description=word)
    document = exporting.document(funnel)
    assert (funnel.description, document["processors"][2]["after"]) == (word, [word])
    for flags in ([], ["--json"]):
        sluice.load_text(sluice.command("export_funnel", "leads", *flags))
    versions.restore(funnel.versions.get())
    assert funnel.versions.count() == 1
    assert exporting.document(copying.duplicate(funnel, word, "copy", admin)) == document | {"slug": "copy"}
