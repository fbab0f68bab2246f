import re
from pathlib import Path

from processors import registry
from tests.driver import FORM, SAVE


def test_the_manuals_kind_works_from_another_package(sluice, tmp_path, monkeypatch, request):
    manual = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
    (tmp_path / "sluice_shout.py").write_text(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1])
    (info := tmp_path / "sluice_shout-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: sluice-shout\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[sluice.kinds]\nshout = sluice_shout:Shout\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry.kinds.cache_clear()
    request.addfinalizer(registry.kinds.cache_clear)

    sluice.load(FORM, {"name": "loud", "kind": "shout", "config": {"field": "name"}}, SAVE)
    sluice.post([{"id": 1, "name": "ann"}, {"id": 2}])
    sluice.drain()

    assert (sluice.table(), sluice.queue()[0]["error"]) == ([{"id": 1, "name": "ANN"}], "name is not text.")
