"""The run log loses nothing that `append` has returned for, whatever happens next."""

import contextlib
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernelgrove.schemas import (
    FORMAT_VERSION,
    Candidate,
    Idea,
    InputError,
    Judged,
    Message,
    Paused,
    Problem,
    Reply,
    Request,
    RunLog,
    Stopped,
    read_run,
)
from kernelgrove.schemas.runlog import locate_records
from synthetic_runs import MODEL, verdict

# Line breaks of every kind, and half a surrogate pair, which a server sends when it cuts a reply short.
TEXT = st.text(st.sampled_from('a "\\\n\r\0\x85\u2028é\ud83d😀'), max_size=12)
TIME = st.floats(allow_nan=False, allow_infinity=False)
OUTCOME = st.floats(1e-6, 1e6) | st.sampled_from(["incorrect", "harness_error"])
PLACE = {"id": TEXT, "search_id": TEXT, "round": st.integers(), "parent_id": st.none() | TEXT, "author": st.just(MODEL)}
RECORDS = st.one_of(
    st.builds(Stopped, time=TIME, reason=TEXT),
    st.builds(Problem.from_code, TEXT),
    st.builds(Request, messages=st.tuples(st.builds(Message, content=TEXT))),
    st.builds(Reply, time=TIME, text=TEXT, reasoning=st.none() | TEXT, cost=st.none() | TIME),
    st.builds(Idea, text=st.text(min_size=1), **PLACE),
    st.builds(Candidate, code=st.none() | TEXT, **PLACE),
    st.builds(Judged, time=TIME, verdict=st.builds(verdict, OUTCOME, detail=TEXT)),
)
BATCH = st.lists(RECORDS, min_size=1, max_size=4)
quick = settings(max_examples=40, derandomize=True, deadline=None)
ONE = Stopped(time=1.0, outcome="finished")


@contextlib.contextmanager
def new_run():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def write(run, *records):
    with RunLog(run) as log:
        log.append(*records)
    return max((run / "log").glob("*.jsonl"))


@quick
@given(st.lists(BATCH, min_size=1, max_size=3))
def test_records_come_back_as_written(commands):
    with new_run() as run:
        for records in commands:
            write(run, *records)
        written = [record for records in commands for record in records]
        assert list(read_run(run)) == written
        assert all(position.read() == record for position, record in locate_records(run))


@quick
@given(BATCH, st.floats(0, 1), st.sampled_from([b"", b"\0" * 64]))
def test_a_torn_tail_costs_only_its_own_record(records, share, never_flushed):
    with new_run() as run:
        segment = write(run, *records)
        data = segment.read_bytes()
        cut = int(share * len(data))
        segment.write_bytes(data[:cut] + never_flushed)
        write(run, ONE)
        # A record that lacks only its line break is whole.
        whole = data[: cut if never_flushed else cut + 1].count(b"\n")
        assert list(read_run(run)) == [*records[:whole], ONE]


@quick
@given(BATCH, st.integers(0, 300))
def test_a_full_disk_pauses_and_the_same_writer_goes_on(records, room):
    large = Stopped(time=2.0, outcome="failed", reason="x" * 400)
    with new_run() as run, RunLog(run) as log:
        log.append(*records)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        size = (run / "log" / "000001.jsonl").stat().st_size
        resource.setrlimit(resource.RLIMIT_FSIZE, (size + room, limits[1]))  # a real short write, then a refusal
        try:
            with pytest.raises(Paused, match="run the same command again"):
                log.append(large)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert list(read_run(run)) == records
        log.append(large)
        assert list(read_run(run)) == [*records, large]


def test_a_second_writer_is_refused_until_the_first_dies(tmp_path):
    hold = "import sys, pathlib, kernelgrove.schemas as s\nwith s.RunLog(pathlib.Path(sys.argv[1])): input('held\\n')"
    with subprocess.Popen(
        [sys.executable, "-c", hold, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as first:
        try:
            assert first.stdout.readline() == b"held\n"
            with pytest.raises(InputError, match="another kernelgrove is writing"):
                RunLog(tmp_path)
        finally:
            first.kill()
    write(tmp_path, ONE)
    assert list(read_run(tmp_path)) == [ONE]


def test_closing_twice_harms_no_later_writer(tmp_path):
    first = RunLog(tmp_path)
    first.close()
    with RunLog(tmp_path):
        first.close()
        with pytest.raises(InputError, match="another kernelgrove is writing"):
            RunLog(tmp_path)


def test_a_closed_log_takes_no_record(tmp_path):
    log = RunLog(tmp_path)
    log.close()
    with pytest.raises(ValueError, match="closed"):
        log.append(ONE)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"format": 1, "kind": "stop', "is damaged: it is not JSON"),
        ("[]", "is damaged: it has no format version"),
        ('{"format": 1, "kind": "stopped", "time": NaN, "outcome": "failed"}', "is damaged: stopped.time"),
    ],
)
def test_a_damaged_line_is_named_once_and_set_aside(tmp_path, caplog, line, message):
    segment = write(tmp_path, ONE)
    segment.write_text(f"{segment.read_text()}{line}\n{segment.read_text()}")
    assert list(read_run(tmp_path)) == list(read_run(tmp_path)) == [ONE, ONE]
    assert caplog.text.count(f"000001.jsonl, line 2, {message}") == 1


def test_a_later_format_is_refused(tmp_path):
    write(tmp_path, ONE).write_text(f'{{"format": {FORMAT_VERSION + 1}, "kind": "novel"}}\n')
    with pytest.raises(InputError, match=f"has format {FORMAT_VERSION + 1}.*upgrade"):
        list(read_run(tmp_path))


def test_a_log_that_went_through_an_editor_reads_the_same(tmp_path):
    segment = write(tmp_path, ONE, ONE)
    segment.write_bytes(b"\xef\xbb\xbf" + segment.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert [position.read() for position, _ in locate_records(tmp_path)] == [ONE, ONE]


def test_a_folder_that_is_no_run_is_named(tmp_path):
    with pytest.raises(InputError, match="is not a run"):
        list(read_run(tmp_path))
