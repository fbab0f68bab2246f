import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path

import pytest
import yaml

from funnels import admission, leases
from funnels.models import Processor, Run
from processors.contract import Context, Item
from processors.failures import Invalid
from processors.kinds.python import Python
from processors.sandbox import process
from processors.values import numbers
from scheduling import dry_run
from scheduling.engine import settling
from tests.driver import FORM, LABEL, SAVE, funnel_document, step
from tests.processes import environment, started, wait_for

TRY = "/admin/funnels/processor/try/"
# For the record that says so.
ENDLESS = "while record.get('endless'):\n    pass\nrecord"


def own(code, **changes):
    return {"name": "own", "kind": "python", "config": {"code": code}, **changes}


def send(sluice, *bodies):
    sluice.post(list(bodies))
    sluice.drain()


def ids(rows):
    return sorted(row["id"] for row in rows)


@pytest.fixture(params=["alone", "in a batch"])
def run(request):
    """Gives each record's new data, or its error. Both ways into the sandbox must agree."""

    def on_records(code, *records):
        kind, items = Python({"code": code}, Context()), [Item(data, {"key": "k"}) for data in records or [{}]]
        if request.param == "in a batch":
            kind.begin_batch([*items, Item({}, {})])
        found = []
        for item in items:
            try:
                found.append(kind.handle(item).data)
            except Invalid as failure:
                found.append(failure.message)
        return found

    return on_records


def state_of(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    return "Z"


def sandboxes(pid):
    """The live ones that any thread of that process has started."""
    found = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            children = path.read_text().split()
            found += [int(each) for each in children if Path(f"/proc/{each}/comm").read_text() == "monty\n"]
    return [each for each in found if state_of(each) != "Z"]


def ticks_used(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11])


def busy_sandbox(pid):
    return wait_for(lambda: [each for each in sandboxes(pid) if ticks_used(each) > 10])[0]


def test_code_changes_filters_and_fails_each_record_by_itself(sluice):
    code = """
def total(lines):
    return sum(line['price'] for line in lines)

{**record, 'total': total(record['items']), 'was': meta['key']} if record['items'] else None  # the result
"""
    sluice.load(FORM, own(code), SAVE)
    items = [{"price": 2}, {"price": 3}]
    send(sluice, {"id": 1, "items": items}, {"id": 2, "items": []}, {"id": 3, "items": [{}]}, {"id": 4, "items": items})
    assert sluice.table() == [{"id": n, "items": items, "total": 5, "was": str(n)} for n in (1, 4)]
    assert [(each["failure"], each["error"]) for each in sluice.queue()] == [("invalid", "Line 3: KeyError: price")]
    assert sluice.balance() == {"received": 4, "delivered": 2, "filtered": 1, "queued": 1}
    assert "total: " in sluice.command("trace", "leads", 1)
    assert "The code gave None." in sluice.command("trace", "leads", 2)


def test_what_is_printed_is_in_that_records_trace(sluice, capfd):
    sluice.load(FORM, own("print('saw', record['id'])\nprint('x' * 5000)\nrecord"), SAVE)
    send(sluice, {"id": 1}, {"id": 2})
    trace = sluice.command("trace", "leads", 2)
    assert ("Printed: saw 2 xxx" in trace, "saw 1" in trace, "x" * 301 in trace) == (True, False, False)
    assert "saw" not in capfd.readouterr().out


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("\n\nx = (1 +\n{'a': 1}", "Line 3: SyntaxError"),
        ("x = 1\nreturn record", "Line 2: SyntaxError: 'return' outside function"),
        ("x = 1\nrecord['a'] = 1", "Line 2: The code must end with an expression"),
        ("if record:\n    record", "Line 1: The code must end with an expression"),
        ("# nothing yet", "The code must end with an expression"),
        ("record.update(a=1)", "Line 1: update() gives None"),
        ("x = 1\ndel record['a']\nrecord", "Line 2: NotImplementedError"),
        ("import re\nimport requests\nrecord", "Line 2: ModuleNotFoundError: No module named 'requests'"),
        ("-" * 20_000 + "1", "nested too deeply"),
        ("", "required"),
    ],
    ids=lambda value: value[:30],
)
def test_code_that_cannot_work_is_refused_on_saving(sluice, code, problem):
    assert problem in sluice.load_text(yaml.safe_dump(funnel_document(FORM, own(code))), status=2)
    assert not Processor.objects.exists()


def test_saving_runs_none_of_the_code_and_the_funnel_file_keeps_it(sluice):
    code = "\nfrom __future__ import annotations\n# Итог: {{ no template }\nwhile True:\n\tpass  \n1 / 0\n"
    sluice.load(FORM, own(code))
    sluice.load_text(sluice.command("export_funnel", "leads"))
    assert Processor.objects.get(name="own").config == {"code": code}


@pytest.mark.parametrize(
    "code",
    [
        "я = 'ё'; {'a': я}",
        "({\r\n  'a': 'ё'\r\n})  # a comment",
        "text = '''\nё'''\n{'a': text[1:]};",
        "\x0c\ndef update():\n    global a\n    a = 'ё'\n    return {'a': a}\nupdate()",
    ],
)
def test_the_last_expression_is_found_however_it_is_written(run, code):
    assert run(code) == [{"a": "ё"}]


def test_numbers_come_through_exactly(sluice):
    sluice.load(FORM, own("{**record, 'next': record['long'] + 1}"), SAVE)
    body = '{"id": 1, "long": 123456789012345678901234567890, "price": 19.99, "fine": 0.12345678901234567890123}'
    sluice.client.post(f"/hooks/{FORM['config']['token']}", body, "application/json")
    sluice.drain()
    long = 123456789012345678901234567890
    assert sluice.table() == [
        {"id": 1, "long": long, "price": 19.99, "fine": "0.12345678901234567890123", "next": long + 1}
    ]


@pytest.mark.parametrize("text", ["0.30", "100.00", "-1E+30", "1E-30", "12345678901234567.89", "9" * 40 + ".5"])
def test_a_decimal_is_written_as_a_template_writes_it(run, text):
    [data] = run("from decimal import Decimal\n{'a': Decimal(record['a'])}", {"a": text})
    assert repr(data["a"]) == repr(numbers.as_json(Decimal(text)))
    assert Decimal(str(data["a"])) == Decimal(text)


def test_dates_are_written_as_text_in_the_funnels_zone(sluice, clock):
    code = (
        "from datetime import date, datetime\n{'day': date.today(), 'at': datetime.now().astimezone(), 'two': (1, 2)}"
    )
    sluice.load(FORM, own(code), SAVE, time_zone="America/Los_Angeles")
    send(sluice, {"id": 1})
    assert sluice.table() == [{"day": "2027-02-28", "at": "2027-02-28T21:30:00-08:00", "two": [1, 2]}]


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("[record]", "of the type list. It must be a dict, or None."),
        ("False", "of the type bool. It must be a dict, or None."),
        ("{'a': [1, {'tags': {1}}]}", "“a.1.tags” is of the type set"),
        ("{'a': b'x'}", "“a” is of the type bytes"),
        ("{'a': lambda: 1}", "“a” is of the type function"),
        ("{'a': record.keys()}", "“a” is of the type dict_keys"),
        ("import re\n{'a': re.match('x', 'x')}", "“a” is of the type"),
        ("{'a': float('nan')}", "“a” is not a finite number"),
        ("{'a': 10**5000}", "“a” is not a finite number, or has too many digits"),
        ("from decimal import Decimal\n{'a': Decimal('Infinity')}", "“a” is not a finite number"),
        ("{(1, 2): 3}", "a field whose name is of the type tuple"),
        ("record['me'] = record\nrecord", "holds itself"),
        ("for _ in range(40):\n    record = {'a': record}\nrecord", "nested more than 32 levels"),
        ("for _ in range(3000):\n    record = {'a': record}\nrecord", "nested more than 32 levels"),
        ("{'a': 'я' * 600_000}", "The result is over 1 MB."),
        ("x = 1\n{'a': 'x' * 10**9}", "Line 2: The code needed more than 64 MB."),
        ("def f():\n    return f()\nf()", "Line 2: RecursionError"),
        ("raise ValueError('No price.')\nrecord", "Line 1: ValueError: No price."),
        ("from decimal import Decimal\n{'a': Decimal('1,5')}", "Line 2: Decimal was given text that is not a number"),
    ],
)
def test_a_wrong_result_is_refused_by_name(run, code, problem):
    assert problem in run(code)[0]


def test_a_result_may_be_as_large_as_a_record(run):
    room = admission.RECORD_LIMIT - len('{"a":""}')
    fits, over = run("{'a': 'x' * record['n']}", {"n": room}, {"n": room + 1})
    assert (len(fits["a"]), over) == (room, "The result is over 1 MB.")


def test_files_settings_and_the_network_are_out_of_reach(run, tmp_path, monkeypatch):
    (path := tmp_path / "mine.txt").write_text("mine")
    monkeypatch.setenv("MINE", "mine")
    assert "PermissionError" in run(f"{{'a': open({str(path)!r}).read()}}")[0]
    assert "PermissionError" in run(f"open({str(path)!r}, 'w').write('x')\nrecord")[0]
    assert "not supported" in run("import os\n{'a': os.getenv('MINE')}")[0]
    assert "ModuleNotFoundError" in run("import socket\nrecord")[0]
    assert path.read_text() == "mine"


@pytest.mark.parametrize(
    "code",
    [
        "try:\n    n += 1\nexcept NameError:\n    n = 1\n{'n': n}",
        "def seen(kept=[]):\n    kept.append(1)\n    return len(kept)\n{'n': seen()}",
        "record['shared'].append(1)\n{'n': len(record['shared'])}",
        "meta['n'] = meta.get('n', 0) + 1\n{'n': meta['n']}",
        "import decimal\ndecimal.getcontext().prec -= 1\n{'n': 28 - decimal.getcontext().prec}",
        "from decimal import DefaultContext as c\nc.prec -= 1\n{'n': 28 - c.prec}",
        "import json\njson.__all__.append('x')\n{'n': json.__all__.count('x')}",
        "import random\nn = random.random() != random.Random(1).random()\nrandom.seed(1)\n{'n': int(n)}",
    ],
)
def test_nothing_is_carried_from_one_record_to_the_next(run, code):
    # The parts of a split record share their other fields like this.
    shared = []
    assert run(code, *({"shared": shared} for _ in range(3))) == [{"n": 1}] * 3
    assert shared == []


def test_each_record_has_the_whole_of_the_limits(run):
    code = """
import time
kept = 'x' * 40_000_000
began = time.process_time()
while time.process_time() - began < 0.4:
    pass
{'n': len(kept)}
"""
    assert run(code, {}, {}, {}) == [{"n": 40_000_000}] * 3


def test_a_record_that_takes_too_long_fails_alone(sluice):
    sluice.load(FORM, own(ENDLESS), SAVE)
    send(sluice, {"id": 1}, {"id": 2, "endless": True}, {"id": 3})
    assert ids(sluice.table()) == [1, 3]
    assert [(each["failure"], each["error"]) for each in sluice.queue()] == [
        ("invalid", "The code took more than 1 s.")
    ]


def test_a_sandbox_that_crashes_fails_one_record(sluice, monkeypatch):
    """Its limit is lifted, so only the kills end that record: one among the others, and one alone."""
    monkeypatch.setitem(process._LIMITS, "max_feed_duration_secs", None)
    sluice.load(FORM, own(ENDLESS), SAVE)
    real = process._session

    def kill_when_stuck(pid):
        began = ticks_used(pid)
        wait_for(lambda: over.is_set() or ticks_used(pid) > began + 20)
        if not over.is_set():
            os.kill(pid, signal.SIGKILL)

    @contextmanager
    def watched(zone):
        with real(zone) as session:
            over.clear()
            (killer := threading.Thread(target=kill_when_stuck, args=[session.worker_pid])).start()
            try:
                yield session
            finally:
                over.set()
                killer.join()

    over = threading.Event()
    monkeypatch.setattr(process, "_session", watched)
    send(sluice, {"id": 1}, {"id": 2, "endless": True}, {"id": 3})
    assert ids(sluice.table()) == [1, 3]
    [entry] = sluice.queue()
    assert (entry["key"], entry["failure"], "The sandbox stopped" in entry["error"]) == ("2", "internal", True)


def test_records_wait_if_the_sandbox_cannot_start(sluice, monkeypatch, tmp_path):
    sluice.load(FORM, own("record"), SAVE)
    monkeypatch.setenv("MONTY_BIN", str(tmp_path / "missing"))
    monkeypatch.setattr(process, "_pool", process._pool.__wrapped__)
    send(sluice, {"id": 1}, {"id": 2})
    assert (sluice.packets("own"), sluice.queue()) == ({"waiting": 2}, [])
    assert "could not be started" in sluice.runs("own")[0]["error"]


@pytest.fixture
def calls(monkeypatch):
    """The number of records that each call to the sandbox answered for."""
    made, together, alone = [], process.run_together, process.run_alone

    def run_together(*arguments):
        made.append(len(answers := together(*arguments)))
        return answers

    monkeypatch.setattr(process, "run_together", run_together)
    monkeypatch.setattr(process, "run_alone", lambda *arguments: made.append(1) or alone(*arguments))
    return made


def test_simple_records_go_to_the_sandbox_together(sluice, calls, monkeypatch):
    monkeypatch.setattr(process, "SHARED_SECONDS", 1)
    sluice.load(FORM, own("import re\nfrom decimal import Decimal\n{**record, 'n': Decimal(record['id'])}"), SAVE)
    send(sluice, *({"id": number} for number in range(500)))
    assert (sluice.table(), calls) == ([{"id": n, "n": n} for n in range(500)], [200, 200, 100])


def test_large_results_are_settled_a_few_at_a_time(sluice, monkeypatch):
    sizes, real = [], settling.settle

    def settle(job, batch, found):
        sizes.extend([len(found)] * (job.processor.name == "own"))
        real(job, batch, found)

    monkeypatch.setattr(settling, "settle", settle)
    sluice.load(FORM, own("{**record, 'a': 'x' * 1_000_000}"), own("{'id': record['id']}", name="less"), SAVE)
    send(sluice, *({"id": number} for number in range(12)))
    assert (ids(sluice.table()), sizes) == (list(range(12)), [9, 3])


def test_cancel_stops_a_batch_of_slow_records(sluice, calls, monkeypatch):
    monkeypatch.setattr(leases, "LOOK_SECONDS", 0.01)
    monkeypatch.setattr(process, "SHARED_SECONDS", -1)
    stopped, stop, together = threading.Event(), leases.Lease.stop, process.run_together

    def stop_and_tell(lease):
        stop(lease)
        # The lease of the source's run may stop too, just after that run has ended.
        if lease.run.processor.name == "own":
            stopped.set()

    monkeypatch.setattr(leases.Lease, "stop", stop_and_tell)

    def cancelling(*arguments):
        sluice.command("cancel_funnel", "leads")
        assert stopped.wait(30)
        return together(*arguments)

    monkeypatch.setattr(process, "run_together", cancelling)
    sluice.load(FORM, own("record"), SAVE)
    send(sluice, *({"id": number} for number in range(5)))
    assert (calls, sluice.table(), sluice.packets("own")) == ([1], [], {"waiting": 5})
    assert sluice.runs("own")[0]["status"] == "cancelled"


def test_a_batch_of_slow_records_gives_way_to_another_funnel(sluice, settings, clock, monkeypatch):
    settings.SLUICE_MAX_RUNS = 1
    monkeypatch.setattr(leases, "LOOK_SECONDS", 0.01)
    monkeypatch.setattr(leases, "LOOK_AT_PLACES_SECONDS", 0)
    monkeypatch.setattr(process, "SHARED_SECONDS", -1)
    noticed, look, together, others_rows = threading.Event(), leases.Lease.look_at_places, process.run_together, []
    monkeypatch.setattr(leases.Lease, "look_at_places", lambda lease: look(lease) and (noticed.set() or True))
    token = "the-other-token-0123456789"

    def interrupted(*arguments):
        if not others_rows:
            sluice.post({"id": 1}, token)
            assert noticed.wait(30)
        others_rows.append(len(sluice.table("other")))
        return together(*arguments)

    monkeypatch.setattr(process, "run_together", interrupted)
    sluice.load(FORM, own("record"), SAVE)
    sluice.load(step(FORM, {"token": token}), LABEL, step(SAVE, {"table": "other"}), slug="other")
    send(sluice, *({"id": number} for number in range(4)))
    assert (ids(sluice.table()), others_rows) == ([0, 1, 2, 3], [0, 1, 1, 1])


def test_a_dry_run_and_a_try_run_the_code(sluice, client, admin):
    funnel = sluice.load(FORM, own("{'twice': record['id'] * 2}"), SAVE)
    assert dry_run.funnel(funnel, samples=[{"id": 4}]).visits[-1].sends == {"twice": 8}
    client.force_login(admin)

    def tried(code):
        form = {"config-code": code, "sample-name": "name", "sample-value": "ann"}
        return client.post(f"{TRY}?funnel={funnel.pk}&kind=python", form).text

    assert "<td>ANN</td>" in tried("name = record['name']\r\n{'loud': name.upper()}")
    assert "Would fail: Line 2: KeyError: phone" in tried("\r\nrecord['phone']")
    assert "Code: Line 1: SyntaxError" in tried("{")
    assert sluice.table() == []


def test_sync_passes_in_several_threads_get_their_own_results():
    def twice(number):
        return Python({"code": "{'n': record['n'] * 2}"}, Context()).handle(Item({"n": number}, {})).data["n"]

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(twice, range(100))) == list(range(0, 200, 2))


def test_the_library_is_not_loaded_until_a_step_needs_it(sluice):
    sluice.load(FORM, own("record", mode="manual"), SAVE)
    sluice.post({"id": 1})
    script = """
import sys, django
django.setup()
from django.core.management import call_command
import config.urls
for more in (["list_kinds"], ["export_funnel", "leads"], ["packets", "approve", "leads", "--processor", "own"]):
    call_command(*more)
    call_command("tick", "--drain")
    print("loaded:", "pydantic_monty" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", script], env=environment(), text=True)
    assert [line[8:] for line in output.splitlines() if line.startswith("loaded:")] == ["False", "False", "True"]
    assert sluice.table() == [{"id": 1}]


def test_the_sandbox_dies_with_its_worker_and_the_records_go_on(sluice):
    sluice.load(FORM, own(ENDLESS), SAVE)
    sluice.post([{"id": number, "endless": number in (1, 2, 3)} for number in range(6)])
    with started("work", SLUICE_LEASE_SECONDS="6"):
        run = wait_for(Run.objects.filter(status="running", processor__name="own").first)
        worker = int(run.worker.rpartition(":")[2])
        sandbox = busy_sandbox(worker)
        os.kill(worker, signal.SIGKILL)
        wait_for(lambda: state_of(sandbox) == "Z")
        wait_for(lambda: sluice.balance() == {"received": 6, "delivered": 3, "queued": 3})
    assert ids(sluice.table()) == [0, 4, 5]
    assert [run["status"] for run in sluice.runs("own")] == ["interrupted", "succeeded"]


def test_one_long_operation_is_ended_too(run):
    assert run("7 ** (3 * 10**7) and record") == ["The code took more than 1 s."]


def test_a_sandbox_deep_in_one_operation_does_not_outlive_its_owner(sluice):
    sluice.load(FORM, own("[7 ** (4 * 10**7) > 0 for _ in range(1000)] and record"))
    sluice.post({"id": 1})
    with started("tick", "--drain") as owner:
        sandbox = busy_sandbox(owner.popen.pid)
        owner.stop(signal.SIGKILL)
    assert wait_for(lambda: state_of(sandbox) == "Z" or ticks_used(sandbox) > 1000)
    assert state_of(sandbox) == "Z"
