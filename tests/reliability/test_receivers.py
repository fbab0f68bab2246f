"""When all is quiet, each receiver holds what a model says that it should, or the key is in the queue."""

import os

import pytest

from tests.fakes.awkward_crm import AwkwardCrm
from tests.receivers.walk import Leads, Orders

pytestmark = pytest.mark.usefixtures("waits", "keys_begun_ahead")
# For a longer search, with that many seeds of each story: SLUICE_TEST_EXAMPLES=30 make test ARGS="-k test_receivers"
SEEDS = int(os.environ.get("SLUICE_TEST_EXAMPLES", 1))
# Features to leave out, such as those that an earlier release lacks: SLUICE_TEST_WITHOUT="keyed,removed: mark"
WITHOUT = set(os.environ.get("SLUICE_TEST_WITHOUT", "").split(","))
ROUNDS = 2 if SEEDS == 1 else 3
SENDERS = {"changes back", "versions", "delivery ids"}
TROUBLE = {"faults", "lag", "crashes"}
# Each has its walk, what may happen in it, and what its first seed must be seen to meet.
STORIES = {
    "revisions": (
        Leads,
        {*SENDERS, "files"},
        ["change back", "stale version", "no version after one", "repeat by delivery id", "old row above a later one"],
    ),
    "years": (Leads, {"changes back", "files", "years"}, ["repeat", "old row above a later one"]),
    "trouble": (
        Leads,
        {*SENDERS, *TROUBLE, "files"},
        ["late PATCH deals", "late POST deals", "hidden from a search", "crashes"],
    ),
    # Some later seeds meet the limit on mixing versions that docs/duplicates.md states. Search WITHOUT "versions".
    "one crm": (
        Leads,
        {*SENDERS, *TROUBLE, "two funnels", "two branches", "overlaps"},
        ["key in two funnels", "calls at once"],
    ),
    "no versions": (Leads, {"changes back", *TROUBLE, "two funnels", "two branches", "overlaps"}, ["calls at once"]),
    "edits": (
        Leads,
        {*SENDERS, "files", "lag", "key edits", "credentials"},
        ["repeat under an earlier key", "other credentials"],
    ),
    "replays": (Leads, {*SENDERS, *TROUBLE, "replays"}, ["changed by a replay", "skipped by a replay", "crashes"]),
    "numbered parts": (Orders, {*SENDERS, *TROUBLE, "two splits"}, ["removed parts queued"]),
    "parts marked": (Orders, {*SENDERS, *TROUBLE, "keyed", "two splits", "removed: mark"}, ["marked as gone"]),
    "parts deleted": (Orders, {*SENDERS, *TROUBLE, "keyed", "removed: delete"}, ["removals"]),
}


@pytest.mark.parametrize("story", STORIES)
@pytest.mark.parametrize("seed", range(SEEDS))
def test_receivers_hold_what_the_model_says(sluice, clock, story, seed):
    kind, features, cases = STORIES[story]
    with AwkwardCrm(seed) as crm:
        walk = kind(sluice, clock, crm, f"{story} {seed}", features - WITHOUT)
        # The fourth round of 150 days is past the 400 for which keys are kept. Edited keys need time to return.
        for _round in range(4 if features & {"years", "key edits"} else ROUNDS):
            faults = walk.play_round()
            if faults:
                pytest.fail(walk.explain(faults), pytrace=False)

    if seed == 0 and not features & WITHOUT:
        met = walk.coverage()
        assert [case for case in cases if not met[case]] == []
