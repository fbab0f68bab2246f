import pytest

from processors import inline_secrets
from processors.kinds.http_request import HttpRequestForm

# A key stands between « and ».
PATHS = [
    "/deals?api_key=«abc»&limit=5&accessToken=«a/b%2B==»",
    "/deals?key=«k»&external_id={{ meta.key | replace: '&key=', '/' }}&sig=«s»",
    "/weather?appid=«9f86d081884c7d659a2feaa0c55ad015»&q={{ city }}",
    "https://«ann:pass»@api.example.com/v1?password=«пароль»",
    "/bot«123456:AAHdqTcvCH1vGWJxfSeofSAs0K5PALDsaw»/sendMessage",
    "/rest/1/«abcdefghijklmnop»/crm.lead.add.json",
    "/hooks/catch/123456/«bqzxyw»/",
    "/services/«T024BE7LD1X2»/«XXXXxxxxXXXXxxxxXXXXxxxx»",
    "/webhook/«0b9d4a3e-52f1-4c7a-9c1e-7d2f6a8b3c10»",
    "/feed/«sk_live_abcdefghijkl».xml",
    "/deals?token={{ meta.vars.token | default: '«abc123»' }}",
    "/deals?token={{ meta.vars.token }}&key=order-{{ id }}&sort_key=name&author=ann&token_type=bearer&auth=true",
    "/v4/posting/fbs/list?since=2027-03-01T00:00:00Z&api-version=2016-06-01&sp=%2Ftriggers%2Fmanual%2Frun",
    "/oauth2/token/refresh/getOrdersByCustomer2/orders-2027-archive/12345678901234567890?code=007",
    "/Catalog_Контрагенты?$format=json&$filter=ИНН eq '{{ meta.key }}' and DeletionMark eq false",
]
HEADERS = [
    "Authorization: Bearer «abc»",
    "Authorization: «abc»",
    "Authorization: Basic {{ '«ann:passw0rd»' | base64_encode }}",
    "Authorization: Bearer {{ record['token2027'] }}",
    "Ocp-Apim-Subscription-Key: «abc»",
    "Cookie: «session=abc; theme=dark»",
    "X-Shop: «f3a9c1d27b8e4f60»",
    "X-Callback: https://example.com/in?token=«abc»",
    "Client-Id: 77",
    "Idempotency-Key: order-{{ id }}",
    "Content-Type: application/vnd.api+json; version=2",
]
CASES = [{"path": path} for path in PATHS] + [{"headers": dict([line.split(": ", 1)])} for line in HEADERS]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_keys_are_hidden_and_come_back_letter_for_letter(case):
    def each_text(change):
        [(setting, value)] = case.items()
        return {setting: change(value) if setting == "path" else {name: change(text) for name, text in value.items()}}

    typed = each_text(lambda text: text.replace("«", "").replace("»", ""))
    hidden, keys = inline_secrets.hide(HttpRequestForm, typed, {})
    assert hidden == each_text(lambda text: "<secret>".join(text.replace("»", "«").split("«")[::2]))
    assert inline_secrets.reveal(HttpRequestForm, hidden, keys) == typed
    assert inline_secrets.hide(HttpRequestForm, hidden, keys) == (hidden, keys)


def test_taking_one_of_two_keys_out_does_not_give_its_value_to_the_other():
    _hidden, keys = inline_secrets.hide(HttpRequestForm, {"path": "/a1b2c3d4e5f6/x/f6e5d4c3b2a1"}, {})
    assert inline_secrets.hide(HttpRequestForm, {"path": "/x/<secret>"}, keys)[1] == {}
