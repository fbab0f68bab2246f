from django.urls import reverse
from playwright.sync_api import expect

from config.admin.base.editor import page_of
from tests.driver import SAVE, UPLOAD


def test_a_file_is_chosen_previewed_and_confirmed(page, sluice):
    content = "Leads\n\nid;Имя;amount;day\n1;Анна;1 250,50;15.03.2027\n2;Пётр;3,5;04.03.2027\n3;a;1;;extra\n"
    page.goto(page_of(sluice.load(UPLOAD, SAVE, execution="sync")))
    page.get_by_role("link", name="Upload or preview").click()
    page.get_by_label("File").set_input_files({"name": "a.csv", "mimeType": "text/csv", "buffer": content.encode()})
    page.get_by_role("button", name="Upload and preview").click()
    expect(page.get_by_role("cell", name="1250.50")).to_be_visible()
    page.get_by_role("button", name="Confirm and start").click()
    expect(page.get_by_text("New: 3. Duplicates: 0.")).to_be_visible()


def test_the_preview_of_a_feed_warns_of_a_shared_key(page, sluice):
    leads = "".join(f"<lead><id>{key}</id><name>{name}</name></lead>" for key, name in ("1A", "2B", "1C"))
    file = {"name": "a.xml", "mimeType": "text/xml", "buffer": f"<leads>{leads}</leads>".encode()}
    page.goto(page_of(sluice.load(UPLOAD, SAVE, execution="sync")))
    page.get_by_role("link", name="Upload or preview").click()
    page.get_by_label("File").set_input_files(file)
    page.get_by_role("button", name="Upload and preview").click()
    expect(page.get_by_text("Rows 1 and 3 both have the key “1”.")).to_be_visible()


def test_the_page_follows_the_reading_after_a_dry_run(page, sluice):
    source = sluice.load(UPLOAD, SAVE).processors.get(name="upload")
    page.goto(reverse("admin:funnels_files", args=[source.pk]))
    page.get_by_label("File").set_input_files({"name": "a.csv", "mimeType": "text/csv", "buffer": b"id,name\n1,Ann\n"})
    for button in ("Upload and preview", "Dry run on these rows", "Confirm and start"):
        page.get_by_role("button", name=button).click()
    expect(page.get_by_text("Waits to be read")).to_be_visible()
    sluice.drain()
    expect(page.get_by_text("New: 1. Duplicates: 0.")).to_be_visible(timeout=15_000)
