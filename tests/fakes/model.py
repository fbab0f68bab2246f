"""An OpenAI-compatible endpoint."""

import json

from tests.fakes.server import Answer, FakeServer


def completion(content, finish_reason="stop", **message):
    content = content if content is None or isinstance(content, str) else json.dumps(content)
    choice = {
        "index": 0,
        "finish_reason": finish_reason,
        "message": {"role": "assistant", "content": content, **message},
    }
    return Answer(
        200, {"choices": [choice], "usage": {"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 25}}
    )


class FakeModel(FakeServer):
    """Says Yes to a record that mentions a factory, unless `reply` is set."""

    reply = None

    def answer(self, call):
        if call.path.endswith("/models"):
            return Answer(200, {"data": [{"id": "small"}]})
        schema = call.json["response_format"]["json_schema"]["schema"]
        if schema["required"] != list(schema["properties"]) or schema["additionalProperties"]:
            return Answer(
                400, {"error": {"message": "Invalid schema for response_format", "type": "invalid_request_error"}}
            )
        fit = "factory" in call.json["messages"][-1]["content"].lower()
        return self.reply or completion({"reason": "A factory." if fit else "Not a factory.", "fit": fit})
