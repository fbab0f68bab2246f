"""Each measure takes a fresh installation, checks what was delivered, and returns its figures by name."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import count

from tests.benchmarks.events import p95
from tests.benchmarks.leads import kept, lead, lead_with_uuid, steps
from tests.driver import DEAL, SAVE, step
from tests.fakes.crm import FakeCrm
from tests.processes import wait_for

BULK = 100_000


def post(line, path, number):
    """Returns the seconds until the reply."""
    began = time.perf_counter()
    line.request("POST", path, json.dumps(lead(number)).encode(), {"Content-Type": "application/json"})
    reply = line.getresponse()
    assert (reply.status, json.load(reply)["stored"]) == (200, 1)
    return time.perf_counter() - began


def bulk(site, records, make=lead):
    site.load_file("bulk", records, make=make)
    seconds = 0
    # One trigger reads 200,000 at most.
    while site.value("SELECT coalesce(sum(received), 0) FROM funnels_daytotal") < records:
        seconds += site.run("bulk")
    peak = max(site.megabytes("status", "VmHWM"))
    site.check("bulk", records)
    return {"records a second": records / seconds, "seconds": seconds, "largest process, MB": peak}


def million(site, records):
    return bulk(site, records, lead_with_uuid)


def intake(site, posts=4000, senders=8):
    def send(first):
        line = site.line()
        for number in range(first, posts, senders):
            post(line, path, number)

    path, began = site.load_hook("intake"), time.perf_counter()
    with ThreadPoolExecutor(senders) as pool:
        list(pool.map(send, range(senders)))
    seconds = time.perf_counter() - began
    site.check("intake", posts)
    return {"posts a second": posts / seconds}


def contention(site):
    site.load_file("bulk", BULK)
    path, line, numbers, times = site.load_hook("form"), site.line(), count(), []
    site.command("run_funnel", "bulk")
    while site.is_busy("bulk"):
        times.append(post(line, path, next(numbers)) * 1000)
        time.sleep(0.05)
    site.check("bulk", BULK)
    site.check("form", len(times))
    return {"reply p95, ms": p95(times), "worst reply, ms": max(times)}


def upsert(site, records=1200, latency=0.05, at_once=8):
    with FakeCrm() as crm:
        crm.before = lambda call: time.sleep(latency)
        site.load_file("deals", records, [step(DEAL, parallel_calls=at_once)], crm=crm)
        seconds = site.run("deals", "deal")
    assert crm.keys == sorted(map(str, range(records)))
    return {"% of what the latency allows": 100 * len(crm.calls) * latency / at_once / seconds}


def python(site, records=50_000):
    """The bulk funnel, with code in place of its `set`."""
    code = "{**record, 'email': record['email'].strip().lower()}"
    site.load_file("code", records, [{"name": "own", "kind": "python", "config": {"code": code}}, *steps("code")[1:]])
    whole = site.run("code")
    site.check("code", records)
    assert site.rows() == kept(records)
    runs = [run for run in json.loads(site.command("runs", "code", "--json")) if run["processor"] == "own"]
    spans = [datetime.fromisoformat(run["finished_at"]) - datetime.fromisoformat(run["started_at"]) for run in runs]
    at_step = sum(span.total_seconds() for span in spans)
    return {"records a second at the step": records / at_step, "records a second": records / whole}


def large(site):
    """1.17 million finished packets, and 100,000 parked."""
    site.load_file("day", BULK)
    site.load_file("rest", 2 * BULK)
    site.load_file("parked", BULK, [step(SAVE, delay="7d")])
    for slug in ("rest", "day", "parked"):
        site.run(slug)
    assert site.value("SELECT count(*) FROM funnels_packet WHERE state = 'parked'") == BULK
    # Within a minute, the tick stores the reports that the reconciliation page shows on a large day.
    wait_for(lambda: site.value("SELECT count(*) FROM reliability_dailyreport") == 3, 300)
    return site.inside("large")


def slots(site, funnels=1000):
    def fire(many):
        site.inside("make_due", many)
        wait_for(lambda: not site.value("SELECT count(*) FROM funnels_run WHERE status <> 'succeeded'"), 600)
        return site.inside("lateness", many)

    return {"a lone slot starts after, s": fire(1)["started"], "1,000 are queued after, s": fire(funnels)["queued"]}
