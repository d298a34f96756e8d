"""Definitions with workloads, in the layouts of SOL-ExecBench and flashinfer-bench, become problems."""

import json

import pytest
import torch
from kernelgrove.generate.problems import load_problems
from kernelgrove.schemas import InputError
from kernelgrove.schemas.varying import varying_sizes

DEFINITION = {
    "name": "scaled_halves",
    "description": "Scales rows.\nimport os",
    "axes": {
        "rows": {"type": "var"},
        "heads": {"type": "var"},
        "width": {"type": "const", "value": 8},
        "half": {"type": "expr", "expression": "width / 2"},
    },
    "inputs": {
        "x": {"shape": ["rows", "heads", "width"], "dtype": "bfloat16"},
        "gain": {"shape": ["half"], "dtype": "float32"},
        "shift": {"shape": None, "dtype": "float32"},
    },
    "constraints": ["width % heads == 0"],
    "reference": "import torch\n\ndef run(x, gain, shift):\n    return x[..., :4] * gain + shift\n",
}
SHIFT = {"shift": {"type": "scalar", "value": 0.5}}


def workloads(inputs=SHIFT):
    return [{"uuid": str(rows), "axes": {"rows": rows, "heads": 2}, "inputs": inputs} for rows in (90, 0, 3, 17)]


def save(definition, workload_file, changes=None, rows=None):
    for path in (definition, workload_file):
        path.parent.mkdir(parents=True, exist_ok=True)
    definition.write_text(json.dumps(DEFINITION | (changes or {}), indent=2))
    workload_file.write_text("".join(json.dumps(row) + "\n" for row in (workloads() if rows is None else rows)))
    return str(definition)


def run(problem, **sizes):
    names = {}
    exec(problem.code, names)
    inputs = names["get_inputs"](**sizes)
    return inputs, names["Model"](*names["get_init_inputs"]())(*inputs)


def test_the_workloads_give_the_ranges_in_either_layout_and_the_folders_give_the_credit(tmp_path):
    example, full, trace = (
        tmp_path / name for name in ("SOL-ExecBench/examples/a", "SOL-ExecBench/data/a", "flashinfer_trace")
    )
    save(example / "definition.json", example / "workload.jsonl")
    (example / "solution.json").write_text('{"name": "fast", "sources": []}')
    save(full / "definition.json", full / "workload.jsonl")
    wrapped = [{"definition": "scaled_halves", "workload": row} for row in workloads()]
    save(trace / "definitions/scale/a.json", trace / "workloads/scale/a.jsonl", rows=wrapped)
    save(tmp_path / "mine/definition.json", tmp_path / "mine/workload.jsonl")
    warnings = []
    problems = [
        load_problems([str(each)], warn=warnings.append)[0] for each in (example, full, trace, tmp_path / "mine")
    ]
    assert not warnings and {(problem.name, problem.id) for problem in problems} == {("scaled_halves", problems[0].id)}
    assert [(problem.origin, problem.license) for problem in problems] == [
        ("SOL-ExecBench", "apache-2.0"),
        ("SOL-ExecBench", "evaluation-only"),
        ("flashinfer-bench", "apache-2.0"),
        (None, None),
    ]
    assert varying_sizes(problems[0].code) == {"rows": (3, 90, 17)} and "\nimport os" not in problems[0].code
    (x, gain, shift), output = run(problems[0], rows=5)
    assert (x.shape, x.dtype, gain.shape, shift) == ((5, 2, 8), torch.bfloat16, (4,), 0.5)
    assert torch.equal(output, x[..., :4] * gain + 0.5)


def test_custom_inputs_come_from_the_definitions_own_function_whatever_its_name(tmp_path):
    maker = "def get_inputs(a, device):\n    return {'gain': torch.full([a['half']], a['shift'] * a['rows'])}"
    changes = {"reference": DEFINITION["reference"] + maker, "custom_inputs_entrypoint": "get_inputs"}
    rows = workloads(SHIFT | {"x": {"type": "random"}, "gain": {"type": "custom"}})
    (problem,) = load_problems([save(tmp_path / "definition.json", tmp_path / "workload.jsonl", changes, rows)])
    assert run(problem, rows=6)[0][1].tolist() == [3.0] * 4


def with_gain(**spec):
    return {"inputs": DEFINITION["inputs"] | {"gain": DEFINITION["inputs"]["gain"] | spec}}


@pytest.mark.parametrize(
    ("changes", "rows", "message"),
    [
        ({}, [], "no workloads"),
        ({}, workloads(SHIFT | {"gain": {"type": "safetensors", "path": "blob/a"}}), "safetensors"),
        ({}, workloads({}), "no value for the scalar shift"),
        ({}, [{"axes": {"rows": 1}}], "no value for the axis heads"),
        ({}, [{"axes": {"rows": "many"}}], "a workload is wrong at axes.rows"),
        (with_gain(dtype="int32"), None, "gain of dtype 'int32' may hold indices"),
        (with_gain(dtype="float4_e2m1"), None, "cannot be drawn"),
        (with_gain(shape=["depth"]), None, "axis 'depth', which it does not define"),
        ({"constraints": ["rows % 4 == 0"]}, None, "constraint 'rows % 4 == 0'"),
        ({"axes": {"a-b": {"type": "var"}}}, None, "cannot be the name of a variable"),
        ({"reference": "def run(:"}, None, "not Python"),
    ],
)
def test_what_makes_no_problem_is_refused_with_the_reason(changes, rows, message, tmp_path):
    with pytest.raises(InputError, match=f"definition.json: .*{message}"):
        load_problems([save(tmp_path / "definition.json", tmp_path / "workload.jsonl", changes, rows)])
