import pytest
from django.utils import translation

from processors.stored_errors import in_language
from reliability.models import QueueEntry
from tests.driver import FORM


@pytest.mark.parametrize(
    ("english", "russian"),
    [
        ("The key cannot be worked out. The field “id” is missing.", "Не удаётся вычислить ключ. Нет поля «id»."),
        ("Could not connect: Connection refused.", "Не удалось подключиться: Connection refused."),
        ("The field “ООО «Дом»” is missing.", "Нет поля «ООО «Дом»»."),
        ("n: “is not a number.” is not a number.", "n: «is not a number.» — не число."),
        ("HTTP 400: The field “id” is missing.", "HTTP 400: The field “id” is missing."),
        ("Our own words.\nAnd more", "Our own words.\nAnd more"),
    ],
)
def test_only_sluices_own_sentences_change_language(english, russian):
    assert (in_language(english, "ru"), in_language(russian, "en")) == (russian, english)


def test_one_cause_is_one_group_whichever_language_stored_it(sluice, client, admin):
    sluice.load(FORM, {"name": "clean", "kind": "validate", "config": {"required": ["a"], "fields": {"n": "number"}}})
    for language in ("en", "ru"):
        sluice.post({"id": language, "n": f"value-{language}"})
        with translation.override(language):
            sluice.drain()
    assert ["Нет поля" in each.error for each in QueueEntry.objects.order_by("id")] == [False, True]
    client.force_login(admin)
    for language, words in [("en", "The field “a” is missing. n: … is not"), ("ru", "Нет поля «a». n: «…» — не")]:
        headers = {"Accept-Language": language}
        [group] = client.get("/admin/reliability/queueentry/", headers=headers).context["causes"]
        assert words in group["cause"]
        assert client.get(f"/admin/reliability/queueentry/{group['address']}").context["cl"].result_count == 2
    translation.deactivate()
