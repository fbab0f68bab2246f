"""`http_upsert` to a CRM that answers at once, and a bare urllib3 loop that makes the same calls."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import urllib3

from tests.benchmarks.leads import lead
from tests.benchmarks.site import ROOT
from tests.driver import DEAL, step
from tests.fakes.crm import TOKEN

AT_ONCE = 8
HEADERS = {"Authorization": f"Bearer {TOKEN}"}


@contextmanager
def crm_expecting(records):
    """On leaving, it must hold each record once, and have had one search and one write for each."""
    program = [sys.executable, "-m", "tests.benchmarks.instant_crm"]
    with subprocess.Popen(program, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        url = process.stdout.readline().strip()
        yield SimpleNamespace(url=url)
        report = urllib3.request("GET", f"{url}/report", headers=HEADERS).json()
    assert report["keys"] == sorted(map(str, range(records)))
    assert report["calls"] == {"GET": records, "POST": records}, report["calls"]


def instant_upsert(site, records):
    with crm_expecting(records) as crm:
        site.load_file("deals", records, [step(DEAL, parallel_calls=AT_ONCE)], crm=crm)
        seconds = site.run("deals", "deal")
    return {"records a second": records / seconds}


def bare_loop(records):
    def send(first):
        for number in range(first, records, AT_ONCE):
            assert pool.request("GET", f"{crm.url}/deals?external_id={number}").json() == {"items": []}
            deal = {**lead(number), "external_id": str(number)}
            assert pool.request("POST", f"{crm.url}/deals", json=deal).json()["id"]

    with crm_expecting(records) as crm, urllib3.PoolManager(maxsize=AT_ONCE, headers=HEADERS) as pool:
        began = time.perf_counter()
        with ThreadPoolExecutor(AT_ONCE) as threads:
            list(threads.map(send, range(AT_ONCE)))
        seconds = time.perf_counter() - began
    return {"records a second": records / seconds}
