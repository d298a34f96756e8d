import asyncio
import contextlib
import gc
import threading

import pytest
from kernelgrove.generate.ledger import Ledger
from kernelgrove.schemas import Paused, RunLog, Stopped


def test_a_write_that_fails_after_its_caller_was_cancelled_stops_the_run_without_a_traceback(tmp_path, monkeypatch):
    cancelled, complaints = threading.Event(), []

    def fail_late(log, *records):
        cancelled.wait(30)
        raise Paused("the disk is full")

    async def main(ledger):
        asyncio.get_running_loop().set_exception_handler(lambda loop, context: complaints.append(context["message"]))
        keeping = asyncio.create_task(ledger.keep(Stopped(time=1.0, outcome="finished")))
        await asyncio.sleep(0)
        keeping.cancel()
        await asyncio.wait([keeping])
        cancelled.set()
        with pytest.raises(Paused, match="the disk is full"):
            await ledger.flush()

    monkeypatch.setattr(RunLog, "append", fail_late)
    with pytest.raises(Paused, match="the disk is full"), contextlib.closing(Ledger(tmp_path)) as ledger:
        asyncio.run(main(ledger))
    del ledger
    gc.collect()  # asyncio complains when it collects a failure that nobody looked at.
    assert complaints == []
