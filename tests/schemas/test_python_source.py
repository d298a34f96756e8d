import gc
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from kernelgrove.schemas.python_source import compile_python, parse_python

CODE = 'source = "\\d"\n' + "x = f(g(h(1, 2), 3), 4)\n" * 300


@pytest.fixture
def switching_threads():
    """Other threads run during every garbage collection, as they may in any finalizer."""
    gc.callbacks.append(pause := lambda phase, info: time.sleep(0.0005))
    yield
    gc.callbacks.remove(pause)


def test_threads_parse_at_once(switching_threads):
    with ThreadPoolExecutor(4) as threads:
        assert [len(tree.body) for tree in threads.map(parse_python, [CODE] * 12)] == [301] * 12


def test_threads_leave_the_programs_warnings_on(switching_threads):
    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as threads:
        for _ in range(10):
            list(threads.map(lambda read: read(CODE), [parse_python, lambda code: compile_python(code, "a.py")] * 2))
            assert warnings.filters == before
