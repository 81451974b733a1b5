"""The last release, exported from this repository's history and run by this interpreter."""

import subprocess

import pytest

from tests.support.processes import ROOT, require_program

RELEASE = "9a08425"


@pytest.fixture(scope="package")
def release(tmp_path_factory):
    """A folder with the release's files. It runs on what is installed here, hiredis included."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(
        [require_program("git"), "archive", RELEASE], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        pytest.skip(f"{RELEASE} is not in this checkout's history: {archive.stderr.decode()}")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder
