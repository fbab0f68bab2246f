import json
import os
import tracemalloc

import pytest
from django.core.management import call_command

from tests.driver import FORM, LABEL, step

CHECK = {"name": "check", "kind": "validate", "config": {"required": ["price"]}}
COUNT, SIZE = 150, 20_000


def peak_bytes(*arguments):
    with open(os.devnull, "w") as nowhere:
        call_command(*arguments, stdout=nowhere)
        tracemalloc.start()
        try:
            call_command(*arguments, stdout=nowhere)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


def test_lists_hold_only_a_few_rows_at_a_time(sluice, monkeypatch, tmp_path):
    monkeypatch.setattr("config.answers.CHUNK", 5)
    monkeypatch.setattr("reliability.queue_export._CHUNK", 5)
    sluice.load(FORM, CHECK, step(LABEL, mode="manual", after="form"))
    sluice.post([{"id": number, "text": "x" * SIZE} for number in range(COUNT)])
    sluice.drain()
    assert len(sluice.queue()) == len(sluice.json("packets", "list", "leads")) == COUNT
    for command in ("queue list leads", "queue list leads --json", "packets list leads --json"):
        assert peak_bytes(*command.split()) < COUNT * SIZE / 2, command
    assert peak_bytes("queue", "export", "leads", str(tmp_path / "queue.csv")) < COUNT * SIZE / 2


@pytest.mark.parametrize("count", [0, 2])
def test_a_streamed_list_is_the_text_of_one_json_value(sluice, count):
    sluice.load(FORM, CHECK)
    bodies = [{"id": number, "name": "Анна"} for number in range(count)]
    for body in bodies:
        sluice.post(body)
    sluice.drain()
    text = sluice.command("queue", "list", "leads", "--json")
    assert text == json.dumps(json.loads(text), ensure_ascii=False) + "\n"
    assert [(each["body"], each["data"]) for each in json.loads(text)] == [(body, body) for body in bodies]
