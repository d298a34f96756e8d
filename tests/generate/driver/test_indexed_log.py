import asyncio
import contextlib
import gc
import threading

import pytest
from kernelgrove.generate.driver.indexed_log import IndexedLog
from kernelgrove.schemas import Paused, RunLog, Stopped


def test_a_write_that_fails_after_its_caller_was_cancelled_stops_the_run_without_a_traceback(tmp_path, monkeypatch):
    cancelled, complaints = threading.Event(), []

    def fail_late(log, *records):
        cancelled.wait(30)
        raise Paused("the disk is full")

    async def main(log):
        asyncio.get_running_loop().set_exception_handler(lambda loop, context: complaints.append(context["message"]))
        keeping = asyncio.create_task(log.keep(Stopped(time=1.0, outcome="finished")))
        await asyncio.sleep(0)
        keeping.cancel()
        await asyncio.wait([keeping])
        cancelled.set()
        with pytest.raises(Paused, match="the disk is full"):
            await log.flush()

    monkeypatch.setattr(RunLog, "append", fail_late)
    with pytest.raises(Paused, match="the disk is full"), contextlib.closing(IndexedLog(tmp_path)) as log:
        asyncio.run(main(log))
    del log
    gc.collect()  # asyncio complains when it collects a failure that nobody looked at.
    assert complaints == []
