"""Problems come from folders, files, tables and the Hub, and one broken problem stops no other."""

import importlib.util
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernelgrove.generate.problems import load_problems, parse_bytes, parse_numbers
from kernelgrove.generate.problems.tables import read_rows
from kernelgrove.schemas import InputError, Problem, RunLog


def code(width):
    return (
        "import torch\n# gr\u00f6\u00dfe\nclass Model(torch.nn.Module):\n    def forward(self, x):\n"
        "        return x.relu()\n"
        f"def get_inputs():\n    return [torch.rand({width})]\ndef get_init_inputs():\n    return []\n"
    )


ROWS = [{"code": code(n), "level": 1 + n // 10, "name": f"{n}_Relu", "problem_id": n} for n in (2, 3, 11)]


def labels(problems):
    return [(problem.level, problem.number, problem.name) for problem in problems]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return str(path)


def kernelgrove(*arguments, **environment):
    command = [sys.executable, "-P", "-m", "kernelgrove", "problems", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def test_the_starters_are_the_default_and_crfm_is_apart():
    starters = load_problems([])
    assert starters == load_problems(["starters"])
    assert (len(starters), {each.level for each in starters}) == (12, {1, 2, 3})
    assert [each.number for each in load_problems(["crfm"])] == [1, 2, 3, 4, 5, 6, 7]


def test_a_checkout_gives_its_levels_in_order_and_is_credited(tmp_path):
    for level, number in ((1, 10), (1, 9), (2, 1)):
        write(tmp_path / f"KernelBench/level{level}/{number}_Relu.py", code(number))
    write(tmp_path / "src/example.py", code(77))
    found = load_problems([str(tmp_path)])
    assert labels(found) == [(1, 9, "9_Relu"), (1, 10, "10_Relu"), (2, 1, "1_Relu")]
    assert {each.origin for each in found} == {"KernelBench"}
    assert load_problems([str(tmp_path)], levels=[1], ids=[1, 10]) == found[1:2]
    assert load_problems([str(tmp_path / "src/example.py")])[0].origin is None
    with pytest.raises(InputError, match="levels: 1, 2; numbers: 1 to 10"):
        load_problems([str(tmp_path)], levels=[3])


def test_broken_problems_are_named_and_the_rest_are_kept(tmp_path):
    write(tmp_path / "good.py", code(1))
    write(tmp_path / "same_again.py", code(1) + "\n\n")
    write(tmp_path / "helper.py", "x = 1")
    write(tmp_path / "syntax.py", code(2) + "def (")
    write(tmp_path / "partial.py", code(3).replace("get_init_inputs", "other"))
    write(tmp_path / "huge.py", code(4) + "#" * 2**20)
    write(tmp_path / "rows.jsonl", json.dumps(ROWS[2]) + '\n{"torn\n[1]\n{"text": "a"}\n')
    (tmp_path / "binary.py").write_bytes(b"\x7fELF\0\0")
    warnings = []
    assert [each.name for each in load_problems([str(tmp_path)], warn=warnings.append)] == ["good", "11_Relu"]
    expected = ["binary.py is not a text", "line 2: it is not JSON", "line 3: it is not a JSON object", "(it has text)"]
    expected += ["larger than 1 MiB", "does not define get_init_inputs", "syntax.py: it is not Python"]
    assert len(warnings) == len(expected)
    assert all(part in warning for part, warning in zip(expected, warnings, strict=True))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_an_editors_encoding_does_not_change_the_id(encoding, tmp_path):
    (tmp_path / "saved.py").write_bytes(code(5).replace("\n", "\r\n").encode(encoding))
    assert load_problems([str(tmp_path / "saved.py")])[0].code == code(5)


@pytest.mark.parametrize("suffix", ["jsonl", "json", "parquet"])
def test_tables_give_the_same_problems(suffix, tmp_path):
    path = tmp_path / f"problems.{suffix}"
    if suffix == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), path)
    else:
        write(path, json.dumps(ROWS, indent=2) if suffix == "json" else "\n".join(map(json.dumps, ROWS)))
    found = load_problems([str(path)])
    assert labels(found) == [(1, 2, "2_Relu"), (1, 3, "3_Relu"), (2, 11, "11_Relu")]
    assert found[2].code == code(11)
    path.write_bytes(b"not a table")
    with pytest.raises(InputError, match=f"problems.{suffix}"):
        load_problems([str(path)])


def test_a_problem_that_needs_transformers_names_the_extra(tmp_path, monkeypatch):
    path = write(tmp_path / "level4/1_gpt.py", "from transformers import AutoConfig\n" + code(1))
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="`transformers` extra"):
        load_problems([path])
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name)
    assert labels(load_problems([path])) == [(4, 1, "1_gpt")]


@pytest.fixture
def hub(tmp_path):
    """The environment for a loopback Hub that holds one dataset, laid out as KernelBench's is."""
    repo, sha, files = "ScalingIntelligence/KernelBench", "a" * 40, {}
    for level in (1, 2):
        sink = pyarrow.BufferOutputStream()
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row for row in ROWS if row["level"] == level]), sink)
        files[f"data/level_{level}-00000-of-00001.parquet"] = sink.getvalue().to_pybytes()
    entries = [{"type": "file", "path": name, "size": len(data), "oid": sha} for name, data in files.items()]
    folder = [{"type": "directory", "path": "data", "oid": sha}]

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            path, _, query = self.path.partition("?")
            route, name = path.removeprefix(f"/api/datasets/{repo}"), path.split("/", 6)[-1]
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if route == "" or route.startswith("/revision/"):
                return json.dumps(
                    {"id": repo, "sha": sha, "siblings": [{"rfilename": name} for name in files]}
                ).encode()
            if route.startswith("/tree/"):
                listing = entries if route.endswith("/data") else folder + entries * ("recursive=true" in query.lower())
                return json.dumps(listing).encode()
            if route.startswith("/paths-info/"):
                return json.dumps(entries).encode()
            return files.get(name) if path.startswith(f"/datasets/{repo}/resolve/") else None

        def respond(self):
            body = self.answer()
            self.send_response(404 if body is None else 200)
            if body is None:
                self.send_header("X-Error-Code", "EntryNotFound" if repo in self.path else "RepoNotFound")
            self.send_header("X-Repo-Commit", sha)
            self.send_header("ETag", f'"{abs(hash(body)):x}"')
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body or b"")

        do_GET = do_HEAD = do_POST = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "hf"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            "NO_PROXY": "127.0.0.1",
        }
        server.shutdown()


def test_a_hub_dataset_is_read_through_datasets(hub):
    done = kernelgrove("ScalingIntelligence/KernelBench", "--ids", "3-11", "--json", **hub)
    assert done.returncode == 0, done.stderr
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(row["level"], row["number"], row["origin"]) for row in rows] == [
        (1, 3, "KernelBench"),
        (2, 11, "KernelBench"),
    ]

    missing = kernelgrove("nobody/nothing", **hub)
    assert missing.returncode == 2 and "the Hub did not serve it" in missing.stderr
    assert "Traceback" not in missing.stderr


def test_a_bad_path_gets_one_line(tmp_path):
    done = kernelgrove(str(tmp_path / "missing.py"))
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "does not exist" in done.stderr


def test_check_tells_verifiable_problems_from_the_rest(tmp_path):
    write(tmp_path / "1_fine.py", code(4096))
    write(tmp_path / "2_zero.py", code(4096).replace("x.relu()", "x * 0"))
    write(tmp_path / "3_raises.py", code(4096).replace("x.relu()", "x.no_such_method()"))
    done = kernelgrove(str(tmp_path), "--check", "--device", "cpu", "--json")
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert [row["verifiable"] for row in rows] == [True, False, False], done.stderr
    assert "no_such_method" in rows[2]["reason"]


@pytest.mark.parametrize(("text", "size"), [("512MB", 512 * 10**6), ("1.5 gib", 3 * 2**29), ("4k", 4000), ("77", 77)])
def test_sizes(text, size):
    assert parse_bytes(text) == size


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 20)), min_size=1))
def test_ranges_give_each_number_once(ranges):
    text = ", ".join(f"{first}-{first + more}" if more else str(first) for first, more in ranges)
    assert parse_numbers(text) == sorted({n for first, more in ranges for n in range(first, first + more + 1)})


@pytest.mark.parametrize("text", ["", "1,5GB", "-3", "9-1", "1-99999999999", "1..4", "ten"])
@pytest.mark.parametrize("parse", [parse_bytes, parse_numbers])
def test_nonsense_is_refused(parse, text):
    with pytest.raises(InputError):
        parse(text)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.dictionaries(st.text(), st.text() | st.integers())), st.sampled_from(["utf-8", "utf-16"]))
def test_rows_survive_any_text(tmp_path_factory, rows, encoding):
    path = tmp_path_factory.getbasetemp() / "any.jsonl"
    path.write_bytes("\r\n".join(json.dumps(row, ensure_ascii=False) for row in rows).encode(encoding))
    assert [row.fields for row in read_rows(path)] == rows


@pytest.mark.parametrize("out", [".", "runs/first"])
def test_what_a_run_wrote_inside_its_source_is_no_problem(tmp_path, out):
    (tmp_path / "mine.py").write_text(code(2))
    with RunLog(tmp_path / out) as log:
        log.append(Problem.from_code(code(3), "mine_shrunk"))
    (tmp_path / out / "kernels").mkdir()
    (tmp_path / out / "kernels/reference.py").write_text(code(3))
    assert [problem.name for problem in load_problems([str(tmp_path)], warn=pytest.fail)] == ["mine"]


def test_a_run_that_is_named_after_the_built_in_problems_does_not_hide_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    built_in = load_problems(["crfm"])
    with RunLog(tmp_path / "crfm") as log:
        log.append(built_in[0])
    assert load_problems(["crfm"]) == built_in
