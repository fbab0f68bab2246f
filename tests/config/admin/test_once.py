"""A form acts once, however often it is sent."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from django.db import connection
from django.test import Client
from django.urls import reverse

from config.models import ApiToken, Submission
from funnels.models import Funnel

ADD = "admin:funnels_funnel_add"


def filled(web, **typed):
    shown = web.get(reverse(ADD))
    form = shown.context["sections"][0].form
    values = {field.name: field.value() for field in form if field.value() is not None}
    return {**values, "days_off": "", "days_on": "", **typed, "csrfmiddlewaretoken": str(shown.context["csrf_token"])}


def test_a_double_click_makes_one_funnel_and_both_answers_lead_to_it(web):
    def click(_number):
        browser = Client()
        browser.cookies = web.cookies
        with closing(connection):
            return browser.post(reverse(ADD), form)["Location"]

    form = filled(web, name="Leads")
    with ThreadPoolExecutor(2) as clicks:
        assert len(set(clicks.map(click, range(2)))) == 1
    assert Funnel.objects.count() == 1


def test_the_same_words_from_a_page_that_was_opened_anew_act_again(web):
    for _time in range(2):
        web.post(reverse(ADD), filled(web, name="Leads"))
    assert Funnel.objects.count() == 2


def test_a_refused_form_is_not_remembered(web):
    assert web.post(reverse(ADD), filled(web, name="")).status_code == 200
    assert not Submission.objects.exists()


def test_reloading_the_page_that_shows_a_token_makes_no_other(web):
    form = {"name": "script", "csrfmiddlewaretoken": "of one page"}
    answers = [web.post(reverse("admin:api_tokens"), form, follow=True) for _time in range(2)]
    assert ApiToken.objects.count() == 1
    assert "nothing was done a second time" in answers[1].text
