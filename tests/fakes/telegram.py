"""Telegram's Bot API, as far as sending goes."""

from tests.fakes.server import Answer, FakeServer

TOKEN = "123456:test-bot-secret"


def refusal(status, description, **parameters):
    return Answer(status, {"ok": False, "error_code": status, "description": description, "parameters": parameters})


class FakeTelegram(FakeServer):
    """`script` holds answers to give before it behaves."""

    def __init__(self):
        super().__init__()
        self.messages, self.blocked, self.script = [], set(), []

    def answer(self, call):
        if self.script:
            return self.script.pop(0)
        if not call.path.startswith(f"/bot{TOKEN}/"):
            return refusal(401, "Unauthorized")
        if call.path.endswith("/getMe"):
            return Answer(200, {"ok": True, "result": {"id": 123456, "username": "shop_bot"}})
        if call.json["chat_id"] in self.blocked:
            return refusal(403, "Forbidden: bot was blocked by the user")
        if len(call.json["text"].encode("utf-16-le")) > 2 * 4096:
            return refusal(400, "Bad Request: message is too long")
        self.messages.append(call.json)
        return Answer(200, {"ok": True, "result": {"message_id": len(self.messages)}})
