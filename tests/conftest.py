import os
import re
import sys

import pytest
from hypothesis import settings

SLOW_PROGRAM = re.compile(r"python[\d.]*|gcs_server|cc|[cg]\+\+|nvcc|ninja")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def build_cache(tmp_path_factory):
    """Tests build for themselves, unless a cache is named."""
    with pytest.MonkeyPatch.context() as patch:
        if "KERNELGROVE_CACHE" not in os.environ:
            patch.setenv("KERNELGROVE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


def pytest_addoption(parser):
    parser.addoption(
        "--quick", action="store_true", help="skip each test that starts Ray, Python, a build or a browser"
    )


def pytest_sessionstart(session):
    """Going by what a test does needs no list of slow tests, which would go stale."""

    def skip_at_a_slow_program(event, arguments):
        if event == "subprocess.Popen" and SLOW_PROGRAM.fullmatch(os.path.basename(os.fsdecode(arguments[0]))):
            pytest.skip("not quick")

    if session.config.getoption("--quick"):
        sys.addaudithook(skip_at_a_slow_program)


def pytest_collection_modifyitems(config, items):
    """These two cannot be stopped halfway through their start."""
    for item in items:
        if config.getoption("--quick") and {"cluster", "browser"} & set(item.fixturenames):
            item.add_marker(pytest.mark.skip("not quick"))
