"""A program written against a release keeps working: today's code offers all that the release did."""

import importlib
import subprocess
import sys

import pytest

from storage import moved
from tests.compatibility import answers, hashes, surface
from tests.compatibility.comparing import MUST_GIVE, breaks, each_release_with, read, releases_with
from tests.processes import environment


@each_release_with("surface.json")
def test_its_commands_routes_settings_kinds_models_and_python_names_are_there(release):
    released = read(release / "surface.json")
    assert breaks(released, surface.describe(modules=released["modules"])) == []


def broken_since_each_release(name, today):
    return [line for folder in releases_with(name) for line in breaks(read(folder / name), today, folder.name)]


def test_commands_routes_and_the_funnel_file_answer_as_they_did(clock, sluice):
    found = broken_since_each_release("answers.json", answers.collect(sluice, clock))
    # What a dry run `sends` is the record's own data, and differs with the steps that the record has yet to pass.
    assert [each for each in found if ".steps[].sends." not in each] == []


def test_keys_and_hashes_come_out_the_same(clock, sluice):
    assert broken_since_each_release("hashes.json", hashes.work_out(sluice)) == []


def test_a_moved_module_gives_its_own_names_under_its_released_path():
    for old_path, new_path in moved.NEW_PATHS.items():
        old, new = importlib.import_module(old_path), importlib.import_module(new_path)
        names = [name for name in vars(new) if not name.startswith("_")]
        # A package that took over the path has modules of its own, whose names come first.
        names = [name for name in names if f"{old_path}.{name}" not in moved.NEW_PATHS.values()]
        assert [name for name in names if getattr(old, name, None) is not getattr(new, name)] == [], old_path


def test_a_released_path_can_be_a_programs_first_import(sluice):
    program = "from config.proxies import middleware; import django; django.setup(); from scheduling import control"
    subprocess.run([sys.executable, "-c", f"{program}; control.run"], cwd=surface.ROOT, env=environment(), check=True)


RUN = {"arguments": {"funnel": {"position": 0}, "whole": {"default": True}}, "choices": ["a"], MUST_GIVE: ["funnel"]}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"arguments": {**RUN["arguments"], "new": {}}, "choices": ["b", "a"], MUST_GIVE: []}, []),
        ({"arguments": {"funnel": {"position": 0}}}, ["/arguments/whole is gone"]),
        (
            {"arguments": {**RUN["arguments"], "funnel": {"position": 1}}},
            ["/arguments/funnel/position was 0, and is 1"],
        ),
        ({"choices": ["b"]}, ["/choices has lost 'a'"]),
        ({MUST_GIVE: ["funnel", "user"]}, [" now requires user"]),
    ],
)
def test_only_optional_additions_pass_the_comparison(change, expected):
    assert breaks(RUN, RUN | change) == expected
