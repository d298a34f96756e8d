import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def build_cache(tmp_path_factory):
    """Tests build for themselves, unless a cache is named."""
    with pytest.MonkeyPatch.context() as patch:
        if "KERNELGROVE_CACHE" not in os.environ:
            patch.setenv("KERNELGROVE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
