"""HeadHunter, Yandex Search and DaData, as their documents describe them."""

import base64
from datetime import datetime

from tests.fakes.server import Answer, FakeServer

KEY = "vendor-key-0123456789"


class FakeHeadHunter(FakeServer):
    def __init__(self):
        super().__init__()
        self.published = []

    def answer(self, call):
        if call.headers["Authorization"] != f"Bearer {KEY}":
            return Answer(403, {"errors": [{"type": "oauth", "value": "bad_authorization"}]})
        if "@" not in call.headers["User-Agent"]:
            return Answer(400, {"errors": [{"type": "bad_user_agent", "value": "unset"}]})
        page, size = int(call.query.get("page", 0)), int(call.query["per_page"])
        if call.path != "/vacancies" or size > 100 or (page + 1) * size > 2000:
            return Answer(400, {"errors": [{"type": "bad_argument"}]})
        start, end = (
            datetime.fromisoformat(call.query.get(name, default)).timestamp() // 300 * 300
            for name, default in (("date_from", "2000-01-01"), ("date_to", "2100-01-01"))
        )
        ids = [number for number, at in enumerate(self.published, 1) if start <= at.timestamp() <= end]
        snippet = {"requirement": "Knows <highlighttext>ERP</highlighttext>", "responsibility": None}
        items = [{"id": str(number), "salary": None, "snippet": snippet} for number in ids[page * size :][:size]]
        return Answer(200, {"found": len(ids), "page": page, "per_page": size, "items": items})


def yandex_reply(inner, prologue=""):
    xml = f'<?xml version="1.0" encoding="utf-8"?>{prologue}<yandexsearch><response>{inner}</response></yandexsearch>'
    return Answer(200, {"rawData": base64.b64encode(xml.encode()).decode()})


class FakeYandex(FakeServer):
    def __init__(self):
        super().__init__()
        # For each query: its domains, an error's code, or a whole answer.
        self.results = {}

    def answer(self, call):
        if call.headers["Authorization"] != f"Api-Key {KEY}":
            return Answer(401, {"code": 16, "message": "Unknown api key", "details": []})
        page, size = int(call.json["query"]["page"]), int(call.json["groupSpec"]["groupsOnPage"])
        if call.path != "/v2/web/search" or size > 100 or (page + 1) * size > 250:
            return Answer(400, {"code": 3, "message": "Out of range", "details": []})
        found = self.results.get(call.json["query"]["queryText"], [])
        if isinstance(found, Answer):
            return found
        if isinstance(found, int) or not (found := found[page * size :][:size]):
            return yandex_reply(f'<error code="{found or 15}">Ошибка</error>')
        groups = "".join(
            f"<group><doc><url>https://{domain}/</url><domain>{domain}</domain><title>Все <hlword>насосы</hlword> тут"
            "</title><passages><passage>One.</passage><passage>Two.</passage></passages></doc></group>"
            for domain in found
        )
        return yandex_reply(f"<results><grouping>{groups}</grouping></results>")


def _party(kpp, branch):
    state = {"status": "ACTIVE", "registration_date": 1500000000000}
    data = {"inn": "7700000000", "kpp": kpp, "branch_type": branch, "state": state, "phones": None}
    return {"value": "ООО АКМЕ", "data": data}


class FakeDaData(FakeServer):
    exhausted = False

    def answer(self, call):
        key = call.headers["Authorization"].removeprefix("Token ")
        if key != KEY or self.exhausted:
            message = f"Feature 'SUGGESTIONS' disabled for token '{key}'"
            return Answer(403, {"family": "CLIENT_ERROR", "reason": "Forbidden", "message": message})
        query = call.json["query"]
        matches = {"/findById/party": query == "7700000000", "/suggest/party": query.upper() in "ООО АКМЕ"}[call.path]
        parties = [_party("500001001", "BRANCH"), _party("770001001", "MAIN")] if matches else []
        wanted = [each for each in parties if call.json.get("branch_type") in (None, each["data"]["branch_type"])]
        return Answer(200, {"suggestions": wanted[: min(call.json["count"], 20)]})
