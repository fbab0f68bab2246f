"""The last release, taken from the project's own history, to run beside today's code."""

import subprocess

from tests.benchmarks.site import ROOT, template

# Release 0.1.0.
COMMIT = "c1d1d83f2852e7966fd5b84c5b64ed502af2d54c"


def check_out(folder):
    """Returns `folder` with the release in it. If it cannot be had or run, says why and returns None."""
    try:
        archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        print(f"The release is skipped: git cannot find commit {COMMIT[:7]} here.")
        return None
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    try:
        template(None, folder)
    except subprocess.CalledProcessError:
        print("The release is skipped: it does not run with the libraries that are installed.")
        return None
    return folder
