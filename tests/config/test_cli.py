import subprocess

from django.core.management import get_commands

from config import VERSION
from tests.processes import MANAGE


def test_help_and_version_are_sluices_own_and_make_no_home(tmp_path):
    def ask(flag):
        return subprocess.check_output([*MANAGE, flag], env={"SLUICE_HOME": str(tmp_path / "home")}, text=True)

    assert ask("--version") == f"sluice {VERSION}\n"
    words = ask("--help").replace(",", " ").split()
    own = [name for name, app in get_commands().items() if app == "config"]
    assert max(map(words.index, own)) < words.index("migrate")
    assert not (tmp_path / "home").exists()
