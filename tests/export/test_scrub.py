"""No key, home folder or host name gets out."""

import socket

import pytest
from kernelgrove.export.scrub import Scrubber
from kernelgrove.schemas import Author
from kernelgrove.schemas.rows import CONFIGS
from synthetic_runs import kernel, problem

KEY = "sk-" + "made0up" * 5


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "rack7-trainer.example.net")
    monkeypatch.setenv("HOME", "/mnt/people/someone")
    monkeypatch.setenv("MADE_UP_API_KEY", "plain words as a key")


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("/home/someone/.cache/b/cuda.cu(12): error: x", ".../cuda.cu(12): error: x"),
        ('File "/scratch/someone/run/candidate.py", line 3', 'File ".../candidate.py", line 3'),
        ("c++ -I/Users/someone/env/include -c", "c++ -I.../include -c"),
        ("c++ -I/scratch/someone/include -c", "c++ -I.../include -c"),
        ("cd /mnt/people/someone && ninja", "cd ~ && ninja"),
        ("cd /root", "cd ~"),
        (f"Incorrect key: {KEY}.", "Incorrect key: <key>."),
        ("token hf_" + "a" * 34, "token <key>"),
        ("got plain words as a key", "got <key>"),
        ("OTHER_TOKEN=abc123 nvcc", "OTHER_TOKEN=<key> nvcc"),
        ("rack7-trainer: out of memory", "<host>: out of memory"),
        ("rack7-trainer.example.net: out of memory", "<host>: out of memory"),
        ("someone@worker3: killed", "<host>: killed"),
        ("on ip-10-1-2-3.ec2.internal (10.1.2.3)", "on <host> (<host>)"),
        ("lost worker.lab.example.edu.", "lost <host>."),
        ("http://name:word@worker:8000/v1 refused", "http://<host> refused"),
        ("[worker3:4242] *** Process received signal", "[<host>:4242] *** Process received signal"),
        ("worker3:11:12 [0] NCCL INFO", "<host>:11:12 [0] NCCL INFO"),
        ("failed on host gpu-17", "failed on host <host>"),
    ],
)
def test_private_parts_of_a_message_go(message, expected):
    assert Scrubber().message(message) == expected


@pytest.mark.parametrize(
    "message",
    [
        "cuda.cu:12:3: error: 'task-based-parallel-scheduling' is undefined",
        "y = a/b/c + (n - 1)/2/k; // note /* and */",
        "In file included from ATen/core/Tensor.h",
        "ptxas: ld.local.f32, cvta.local and mapa.shared::cluster; threadIdx.x",
        "calling a __host__ function from torch 2.11.0 with nvcc 13.0.88; out = x@w; undefined fabsf@GLIBC_2.2.5",
        "max error 1.5e-03 at [3, 7], 12/4096 elements",
    ],
)
def test_what_a_repair_needs_stays(message):
    assert Scrubber().message(message) == message


def test_nothing_private_reaches_any_file(export, run):
    private = f"/home/someone/x.cu {KEY} rack7-trainer"
    author = Author(kind="model", name="/data/someone/models/coder")
    failed = run.add(run.search(), f"{kernel(0)}# {private} \ud800", "build_error", author=author, detail=private)
    fix = run.branch(failed, kernel(1), 1.0, repair=True, reasoning=f"It said {private}")
    leaky = run.add(fix, f"{kernel(2)}# {private}", 2.0, idea=f"See {private}")
    end = run.add(leaky, kernel(3), 3.0)
    exported = export(run, reasoning=True)
    assert exported.parents() == {fix.id: None, end.id: fix.id}
    assert exported.dropped("steps")["private_text"] == 1
    assert len(exported["repair"]) == len(exported["dpo"]) == 1
    everything = repr([exported[config] for config in CONFIGS]) + repr(exported.summary)
    everything += (exported.folder / "README.md").read_text()
    assert [word for word in ("someone", KEY, "rack7") if word in everything] == []


@pytest.mark.parametrize(
    "code",
    [
        "y[i] = x[i]/root;",
        "y = (a + b)/root + f(x)/home/n + x[i++]/root",
        "y = total /root/count",
        "y = (total\n     /root)",
        "y = x /root.sqrt()",
        "int left = sk-first_key_of_this_block;",
    ],
)
def test_arithmetic_is_no_path_or_key(code):
    assert Scrubber().code(code) == code


@pytest.mark.parametrize(
    "code",
    ['"/root"', "f(['-I/root/a', ' -L/home/someone'])", "x = 1  # from /home/someone", "'c++ /home/someone/a/b.cpp'"],
)
def test_a_home_folder_in_code_is_found(code):
    assert "~" in (scrubbed := Scrubber().code(code)) and "root" not in scrubbed and "someone" not in scrubbed


def test_a_division_by_root_is_exported_as_it_is(export, run):
    of, code = problem("x[0]/root"), kernel(1) + "y = x[i]/root\n"
    run.add(run.search(of), code, 2.0)
    assert [(row["problem"], row["kernel"]) for row in export(run)["steps"]] == [(of.code, code)]
