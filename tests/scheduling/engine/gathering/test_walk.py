"""Whatever happens on the way, each order ends in one digest, whole and with its payment."""

import os
import random
from collections import Counter
from contextlib import nullcontext

import pytest

from tests.crashes import crashing
from tests.receivers import digests

# For a longer search: SLUICE_TEST_EXAMPLES=50 make test ARGS="-k gathering/test_walk"
SEEDS = int(os.environ.get("SLUICE_TEST_EXAMPLES", 2))
POINTS = ["after taking a batch", "before settling", "before following on", "while writing packets"]
VERBS = ["cancel_funnel", "pause_funnel", "resume_funnel", "resume_funnel"]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_each_order_is_in_one_digest(sluice, clock, seed):
    dice, met = random.Random(seed), Counter()
    steps = digests.steps(run_size=dice.choice([3, 100]), parallel_runs=2)
    sluice.load(*steps)
    orders = [digests.order(number, dice) for number in range(16)]
    posts = [(each, digests.ORDERS) for each in orders] + [({"order": each["id"]}, digests.PAYMENTS) for each in orders]
    dice.shuffle(posts)

    def approve():
        for each in steps:
            if sluice.packets(each["name"]).get("waiting"):
                sluice.command("packets", "approve", "leads", "--processor", each["name"])

    def replay():
        start = dice.choice(["form", "payments", "lines", "paid", "digest"])
        met["replayed"] += sluice.json("replay", "leads", "--from", start, "--reason", "Why")["records"]

    moves = [approve, replay, replay, *(lambda verb=verb: sluice.command(verb, "leads") for verb in VERBS)]
    while posts:
        for body, token in [posts.pop() for _post in range(min(dice.randint(1, 5), len(posts)))]:
            sluice.post(body, token)
        dice.choice(moves)()
        with (
            crashing(dice.choice(POINTS), survive=dice.randrange(8), must=False)
            if dice.random() < 0.6
            else nullcontext()
        ):
            sluice.drain()
        clock.advance(seconds=dice.choice([0, 15, 41]))
    sluice.command("resume_funnel", "leads")
    for _turn in range(12):
        approve()
        clock.advance(minutes=1)
        sluice.drain()
        if "in_flight" not in (balance := sluice.balance()):
            break

    assert digests.wrong_digests(orders, sluice.table("digests")) == []
    assert balance == {"received": 32, "delivered": 32}
    assert seed or (met["replayed"] and any(run["status"] == "interrupted" for run in sluice.runs()))
