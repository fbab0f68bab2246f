"""A key that is typed into a header or an address is a secret."""

import pytest
import yaml
from cryptography.fernet import Fernet
from django.db import connection as database
from django.urls import reverse

from config.admin.base.editor import page_of
from config.funnel_file import copying, versions
from funnels.models import Processor, Progress, Version
from processors.models import Connection
from tests.config.admin.conftest import sign_in
from tests.driver import FORM, PING, SAVE, funnel_document, step
from tests.fakes.server import Answer, FakeServer

KEYED = step(PING, {"path": "/events?key=path-k3y", "headers": {"X-Api-Key": "header-k3y"}})
SENT = ("/events?token=url-k3y&key=path-k3y", "header-k3y", "shared-k3y")


@pytest.fixture
def service():
    with FakeServer(lambda call: Answer(200, {})) as fake:
        yield fake


def connections(service):
    return {"crm": {"kind": "http", "url": f"{service.url}?token=url-k3y", "headers": {"X-Auth": "shared-k3y"}}}


@pytest.fixture
def funnel(sluice, service):
    return sluice.load(FORM, KEYED, connections=connections(service))


def sent(sluice, service, slug="leads"):
    hook = Processor.objects.present().get(funnel__slug=slug, name="form")
    sluice.post({"id": len(service.calls)}, hook.secrets["token"])
    sluice.drain()
    call = service.calls[-1]
    return call.target, call.headers["X-Api-Key"], call.headers["X-Auth"]


def as_shown(web, thing):
    """What a browser would post back."""
    page = web.get(page_of(thing))
    values = {"seen": page.context["guard"].seen}
    for field in (field for each in page.context["sections"] for field in each.form):
        if isinstance(field.value(), dict):
            values |= {
                f"{field.html_name}-name": [*field.value()],
                f"{field.html_name}-value": [*field.value().values()],
            }
        elif field.value() is not None and field.value() is not False:
            values[field.html_name] = field.value()
    return values


def test_it_is_sent_but_neither_stored_nor_shown(sluice, service, funnel, client, caplog):
    service.answer = lambda call: Answer(400, {"error": [call.target, *call.headers.values()]})
    assert sent(sluice, service) == SENT
    [entry] = sluice.queue()
    assert "key=***" in entry["error"]
    sign_in(client, "Viewer")
    pages = [page_of(funnel, view) for view in ("change", "export", "versions")]
    pages += [page_of(Processor.objects.get(name="ping")), page_of(Connection.objects.get())]
    said = [client.get(page).text for page in pages]
    said += [sluice.command(*words) for words in (["export_funnel", "leads"], ["trace", "leads", 0], ["runs", "leads"])]
    said += [str(list(model.objects.values())) for model in (Processor, Connection, Version)]
    assert [text for text in [*said, str(entry), caplog.text] if "-k3y" in text] == []


def test_a_try_shows_the_request_without_it(web, funnel):
    ping = Processor.objects.get(name="ping")
    form = {**as_shown(web, ping), "sample-name": "id", "sample-value": "1"}
    tried = web.post(f"{reverse('admin:funnels_processor_try')}?processor={ping.pk}", form).text
    assert "/events?key=&lt;secret&gt;" in tried
    assert "-k3y" not in tried


def test_it_outlasts_forms_an_export_a_restore_and_a_copy(sluice, service, funnel, web, admin):
    for thing in (Processor.objects.get(name="ping"), Connection.objects.get()):
        assert web.post(page_of(thing), as_shown(web, thing)).status_code == 302
    sluice.load_text(sluice.command("export_funnel", "leads"))
    assert Connection.objects.get().generation == 0
    sluice.load(FORM, SAVE)
    versions.restore(funnel.versions.get(number=1))
    assert sent(sluice, service) == SENT
    copying.duplicate(funnel, "Copy", "copy", admin)
    sluice.command("resume_funnel", "copy")
    assert (sent(sluice, service, "copy"), len(service.calls)) == (SENT, 2)


def test_a_new_key_replaces_it_as_a_new_version_and_a_restore_brings_the_old_one_back(sluice, service, funnel, web):
    ping = Processor.objects.get(name="ping")
    web.post(page_of(ping), {**as_shown(web, ping), "config-headers-value": "new-k3y"})
    assert sent(sluice, service) == (SENT[0], "new-k3y", SENT[2])
    listed = web.get(page_of(funnel, "versions")).text
    assert "another &lt;secret&gt;" in listed
    assert "new-k3y" not in listed
    versions.restore(funnel.versions.get(number=1))
    assert Processor.objects.get(name="ping").typed_config == ping.typed_config


def test_it_does_not_follow_a_step_to_another_connection(sluice, service, funnel, web):
    Connection.objects.create(name="other", kind="http", config={"url": "https://other.example.com"})
    ping = Processor.objects.get(name="ping")
    assert "No key is stored" in web.post(page_of(ping), {**as_shown(web, ping), "config-connection": "other"}).text


def test_a_mask_that_stands_for_nothing_is_refused(web, funnel):
    for thing in (Processor.objects.get(name="ping"), Connection.objects.get()):
        page = web.post(page_of(thing), {**as_shown(web, thing), "config-headers-name": "X-Token"})
        assert "No key is stored for “X-Token: &lt;secret&gt;”" in page.text


def test_it_does_not_follow_a_connection_to_another_address(sluice, service, funnel, web):
    connection = Connection.objects.get()
    moved = "https://other.example.com?token=<secret>"
    page = web.post(page_of(connection), {**as_shown(web, connection), "config-url": moved})
    assert page.text.count("The address has changed") == 2
    text = sluice.command("export_funnel", "leads").replace(service.url, "https://other.example.com")
    page = web.post(reverse("admin:funnels_funnel_import"), {"text": text, "replace": "on"})
    assert "The address has changed" in page.text
    assert sent(sluice, service) == SENT


def test_a_builder_imports_a_file_that_has_the_same_keys_in_the_open(service, funnel, client):
    sign_in(client, "Builder")
    text = yaml.safe_dump(funnel_document(FORM, KEYED, connections=connections(service)))
    page, form = reverse("admin:funnels_funnel_import"), {"text": text, "replace": "on"}
    assert client.post(page, form).status_code == 302
    assert "takes an administrator" in client.post(page, {**form, "text": text.replace("url-k3y", "other")}).text


def test_it_can_be_entered_again_after_the_encryption_key_is_lost(sluice, service, funnel, settings):
    settings.SLUICE_ENCRYPTION_KEYS = [Fernet.generate_key().decode()]
    sluice.command("rotate_keys", "--accept-loss")
    assert "path (key=<secret>)" in sluice.load_text(sluice.command("export_funnel", "leads"), status=2)
    sluice.load(FORM, KEYED, connections=connections(service))
    assert sent(sluice, service) == SENT


def test_a_link_to_the_next_page_is_stored_without_it(sluice, service):
    def pages(call):
        stored.append(str(list(Progress.objects.values())))
        database.close()
        following = {} if "page" in call.query else {"Link": '</rows?page=2&key=a%2Fb-k3y>; rel="next"'}
        return Answer(200, [{"id": call.query.get("page", 1)}], following)

    stored, service.answer = [], pages
    config = {"connection": "crm", "path": "/rows?key=a/b-k3y", "paging": "link"}
    sluice.load({"name": "rows", "kind": "http_list", "config": config, "run_size": 1}, SAVE, crm=service)
    sluice.run()
    assert [call.query["key"] for call in service.calls] == ["a/b-k3y"] * 2
    assert "page=2" in stored[1]
    assert "-k3y" not in stored[1]


def test_a_redirect_to_another_host_may_name_what_was_taken_for_a_key(sluice, service):
    with FakeServer(lambda call: Answer(200, [{"id": 1}])) as files:
        service.answer = lambda call: Answer(302, headers={"Location": files.url + call.path})
        config = {"connection": "crm", "path": "/sheets/1BxiMVs0XRA5nFMdKvBdBZjgm/export"}
        sluice.load({"name": "rows", "kind": "http_list", "config": config}, SAVE, crm=service)
        sluice.run()
    assert sluice.table() == [{"id": 1}]
