import re

import pytest
from playwright.sync_api import expect

from funnels.models import Processor
from tests.config.admin.funnels.test_moving import foreign
from tests.driver import FORM

WORDS = {
    "en": ("Start from an example", "Import", "Signing secret", "Key in"),
    "ru": ("Начать с примера", "Импорт", "Секрет подписи", "Ключ в"),
}


@pytest.mark.parametrize(("language", "width"), [("en", 1360), ("ru", 390)])
def test_a_file_from_elsewhere_is_imported_with_its_questions(page, sluice, crm, language, width):
    examples, importing, secret, key = WORDS[language]
    page.set_extra_http_headers({"Accept-Language": language})
    sluice.load(FORM, slug="first")
    page.set_viewport_size({"width": width, "height": 800})
    page.goto("/admin/funnels/funnel/")
    expect(page.get_by_role("link", name=examples)).to_be_visible()
    page.get_by_role("link", name=importing).click()
    file = {"name": "funnel.yaml", "mimeType": "text/yaml", "buffer": foreign(crm).replace("a-test", "other").encode()}
    page.locator("[name=file]").set_input_files(file)
    page.get_by_role("button", name=importing).click()
    page.get_by_label("site").fill("shop")
    page.get_by_label(secret).fill("whsec_test")
    page.get_by_label(key).fill("k3y")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.get_by_role("button", name=importing).click()
    expect(page).to_have_url(re.compile(r"/funnel/\d+/change/"))
    assert Processor.objects.get(name="deal").build().config["create_path"] == "/deals?key=k3y"
