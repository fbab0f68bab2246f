"""Installs Sluice into a clean venv outside the checkout, and uses it: `python -m tools.check_install [--git]`.

By default it installs a wheel built from the working tree; with `--git`, the last commit through `git+file://`.
"""

import ast
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import tomllib
import urllib.request
import venv
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = PROJECT["tool"]["importlinter"]["root_packages"]
INSTALLED = """
import importlib.metadata as metadata, json
print(json.dumps({
    "modules": metadata.packages_distributions(),
    "versions": {each.name: each.version for each in metadata.distributions()},
    "files": [str(each) for each in metadata.files("sluice")],
}))
"""
TRANSLATED = "from django.utils import translation as t; t.activate('ru'); print(t.gettext('funnels'))"


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        sys.exit(f"The installed copy is wrong: {otherwise}")


def output(*command: object, cwd: Path, env: dict[str, str] | None = None) -> str:
    return subprocess.run(
        list(map(str, command)), cwd=cwd, env=env, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def package_name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0].lower().replace("_", "-")


def install(place: Path, from_git: bool) -> None:
    venv.create(place / "venv", symlinks=True)
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    if not from_git:
        output(*pip, "wheel", "--no-deps", "--wheel-dir", place, ROOT, cwd=place)
    source = f"git+{ROOT.as_uri()}" if from_git else next(place.glob("*.whl"))
    # As constraints, the pins fail the install if one is outside its range in pyproject.toml.
    target = ["--python", place / "venv/bin/python", "install", "--no-compile", "-c", ROOT / "requirements.txt"]
    output(*pip, *target, source, cwd=place)


def imports_of(path: Path) -> Iterator[str]:
    """The top-level packages that a module imports."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.split(".")[0]


def check_contents(place: Path) -> None:
    found = json.loads(output(place / "venv/bin/python", "-I", "-c", INSTALLED, cwd=place))
    pinned = {package_name(line) for line in (ROOT / "requirements.txt").read_text().splitlines() if "==" in line}
    differing = pinned ^ (set(map(package_name, found["versions"])) - {"sluice"})
    expect(not differing, f"requirements.txt and pyproject.toml disagree on {sorted(differing)}")

    tracked = output("git", "ls-files", "templates", *PACKAGES, cwd=ROOT).splitlines()
    absent = {re.sub("^templates/", "config/templates/", name) for name in tracked} - set(found["files"])
    expect(not absent, f"it lacks {sorted(absent)}")

    imported = {package for name in tracked if name.endswith(".py") for package in imports_of(ROOT / name)}
    declared = set(map(package_name, PROJECT["project"]["dependencies"]))
    outside = imported - {*PACKAGES, *sys.stdlib_module_names}
    undeclared = [name for name in outside if not declared & set(map(package_name, found["modules"].get(name, [])))]
    expect(not undeclared, f"pyproject.toml declares nothing that provides {sorted(undeclared)}")


def check_demo(place: Path) -> None:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    sluice, log = place / "venv/bin/sluice", place / "serve.log"
    env = {"PATH": os.defpath, "SLUICE_HOME": str(place / "home"), "SLUICE_MAX_RUNS": "1"}
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())

    def page(path: str, **form: str) -> str:
        with browser.open(f"http://127.0.0.1:{port}{path}", urlencode(form).encode() or None, 60) as reply:
            return str(reply.read().decode())

    def wait_for(condition: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + 180
        while time.monotonic() < deadline and server.poll() is None:
            with suppress(OSError):
                if condition():
                    return
            time.sleep(0.5)
        expect(False, f"{what}\n{log.read_text()}")

    with log.open("w") as stream:
        command = [str(sluice), "serve", "--demo", "--port", str(port)]
        server = subprocess.Popen(command, cwd=place, env=env, stdout=stream, stderr=stream)
    try:
        wait_for(lambda: "Sluice is at" in log.read_text(), "`serve` did not start")
        password = re.findall(r"password (\S+)", log.read_text())[0]
        token = re.findall(r'name="csrfmiddlewaretoken" value="(\w+)"', page("/admin/login/"))[0]
        home = page("/admin/login/", username="admin", password=password, csrfmiddlewaretoken=token, next="/admin/")
        expect("Site leads" in page("/admin/funnels/funnel/"), "the demo's funnel is not listed")
        examples = re.findall(r"\?example=[\w-]+", page("/admin/funnels/funnel/examples/"))
        expect(examples and all(page(f"/admin/funnels/funnel/examples/{each}") for each in examples), "no examples")
        assets = re.findall(r'"(/static/[^"]+\.(?:css|js))"', home)
        expect(any("/sluice/" in each for each in assets) and all(map(page, assets)), "no static files")
        wait_for(lambda: page("/health"), "the workers did not start")
        reconcile = [sluice, "reconcile", "site-leads", "--json"]
        wait_for(lambda: json.loads(output(*reconcile, cwd=place, env=env))["counts"]["delivered"], "no deliveries")
        expect("воронки" in output(sluice, "shell", "-v0", "-c", TRANSLATED, cwd=place, env=env), "no translations")
    finally:
        server.terminate()
        server.wait(60)
    expect(server.returncode == 0, f"`serve` did not stop cleanly\n{log.read_text()}")


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="sluice-install-") as folder:
        install(Path(folder), from_git="--git" in sys.argv)
        check_contents(Path(folder))
        check_demo(Path(folder))
    print("The installed copy works.")


if __name__ == "__main__":
    main()
