"""Written problems: right at full size, never silly, and the same for one seed."""

import contextlib
import itertools
import json
import random
import re
from collections import defaultdict

import pytest
from command_line import kernelgrove
from kernelgrove.generate.problems import load_problems
from kernelgrove.generate.problems.meta import measure, trace
from kernelgrove.generate.problems.synth import SynthSettings, synthesize, write
from kernelgrove.generate.problems.synth.attempt import attempt
from kernelgrove.generate.problems.synth.compose import LAYOUTS, Composer
from kernelgrove.generate.problems.synth.draft import Draft, Unfit
from kernelgrove.generate.problems.synth.operators import OPERATORS
from kernelgrove.generate.problems.synth.operators.attention import FORMS
from kernelgrove.generate.problems.synth.probe import Dropped, Probe
from kernelgrove.generate.problems.synth.render import for_user
from kernelgrove.generate.problems.synth.settings import Written
from kernelgrove.generate.problems.synth.varying import ranges_for
from kernelgrove.schemas import InputError, VerifySettings
from kernelgrove.schemas.graphs import kernelbench_graphs
from kernelgrove.schemas.varying import varying_sizes
from kernelgrove.verify import Verifier


def composed(*names, layout="rows", seed=0, dtype="float32", odd=False):
    composer = Composer(Draft(random.Random(seed), "cuda", dtype, odd=odd))
    x = composer.blank(layout) if OPERATORS[names[0]].role == "source" else composer.given(layout)
    for name in names:
        x = composer.named(x, name)
    composer.draft.full["batch_size"] = 16
    return composer.draft, x


def test_every_operator_runs_and_returns_the_shape_that_its_docstring_states():
    assert len(OPERATORS) >= 150
    for seed, (name, operator) in enumerate(OPERATORS.items()):
        layouts = [layout for layout in LAYOUTS if layout in operator.on]
        dtype = "float32" if operator.float32_only else "bfloat16"
        for again in range(20):
            try:
                draft, result = composed(name, layout=layouts[seed % len(layouts)], seed=again, dtype=dtype)
                break
            except Unfit:
                assert again < 19, name
        draft.full, problem = draft.toy, {}
        exec(for_user(draft, result), problem)
        output = problem["Model"](*problem["get_init_inputs"]())(*problem["get_inputs"]())
        output = output[0] if draft.other_outputs else output
        assert output.shape == tuple(draft.count(axis) for axis in result.shape), name
        assert str(output.dtype) == f"torch.{dtype}" or not output.is_floating_point(), name


@pytest.mark.parametrize("odd", [False, True])
def test_no_form_of_attention_is_written_under_the_name_of_another(odd):
    names_by_code = defaultdict(set)
    for name, seed in itertools.product(FORMS, range(20)):
        with contextlib.suppress(Unfit):
            draft, _ = composed(name, layout="tokens", seed=seed, odd=odd)
            names_by_code[tuple(draft.lines)].add(name)
    assert len(names_by_code) >= len(FORMS)
    assert [names for names in names_by_code.values() if len(names) > 1] == []


def test_the_file_has_at_full_size_the_graph_that_was_found_at_toy_size():
    tries = [attempt(SynthSettings(seed=5), number) for number in range(70)]
    written = [one for one in tries if isinstance(one, Written)]
    assert "PyTorch refuses it" not in tries and {one.level for one in written} == {1, 2, 3, 4}
    assert [one.name for one in written if trace(one.code)["graph"] != one.graph] == []


def test_sizes_vary_up_to_those_of_the_same_problem_at_fixed_sizes():
    names = set()
    for number in range(8):
        fixed, varied = (attempt(SynthSettings(seed=2, varying=share), number) for share in (0, 1))
        if isinstance(fixed, Written):
            assert (fixed.graph, fixed.name) == (varied.graph, varied.name) and "VARYING" not in fixed.code
            assert measure(varied.code) == measure(fixed.code)
            names |= set(varying_sizes(varied.code))
    assert names == {"batch_size", "seq_len"}


@pytest.mark.parametrize(
    ("names", "layout", "lows"),
    [
        (("Softmax",), "tokens", {"batch_size": 1, "seq_len": 1}),
        (("BatchNorm",), "rows", {"batch_size": 16}),
    ],
)
def test_a_range_begins_where_the_problem_makes_sense(names, layout, lows):
    draft, result = composed(*names, layout=layout)
    draft.full["batch_size"] = 64
    assert {name: one.low for name, one in ranges_for(draft, result, Probe(draft, result)).items()} == lows


@pytest.mark.parametrize(
    ("names", "reason"),
    [
        (("Sigmoid", "ReLU"), "a step"),
        (("Scale", "LayerNorm"), "a step has no effect"),
        (("Sigmoid", "Argmax"), "a step has no effect"),
        (("LayerNorm", "Variance"), "its output"),
        (("Softmax", "Sum"), "constant or saturated"),
        (("Sigmoid", "Mean"), "hardly depends"),
        (("DequantizeInt8", "RMSNorm"), "an input has no effect"),
        (("Linear", "Permute", "ScatterRows", "Gain", "BatchNorm"), "no effect"),
    ],
)
def test_a_silly_problem_is_dropped(names, reason):
    with pytest.raises(Dropped, match=reason):
        Probe(*composed(*names)).checked_graph()


def test_a_bias_that_a_norm_would_cancel_is_left_out():
    draft, result = composed("Conv{n}d", "BatchNorm{n}d", "ReLU", layout="image")
    assert Probe(draft, result).checked_graph() and "bias=False" in for_user(draft, result)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    out = tmp_path_factory.mktemp("synth") / "first.jsonl"
    options = [
        "--count",
        "30",
        "--seed",
        "7",
        "--device",
        "cpu",
        "--level",
        "1",
        "--level",
        "2-3",
        "--dtype",
        "float32",
    ]
    done = kernelgrove("synth", *options, "--sizes", "odd", "--out", str(out), "--json")
    assert done.returncode == 0, done.stderr
    return out, json.loads(done.stdout)


FIRST = SynthSettings(seed=7, device="cpu", levels=(1, 2, 3), dtypes=("float32",), sizes="odd")


def test_the_file_is_a_source_of_distinct_problems_as_chosen(first):
    out, summary = first
    problems = load_problems([str(out)])
    assert [problem.number for problem in problems] == list(range(1, 31))
    assert len({problem.graph for problem in problems} - kernelbench_graphs() - {None}) == summary["written"] == 30
    assert {problem.level for problem in problems} <= {1, 2, 3} and summary["dtypes"] == {"float32": 30}
    assert all(int(re.search(r"batch_size ?= ?(\d+)", problem.code)[1]) % 8 for problem in problems)
    with Verifier(VerifySettings(device="cpu")) as verifier:
        assert [verifier.qualify(problem).reason for problem in problems[:3]] == [None] * 3


def test_a_larger_count_extends_the_file_and_nothing_else_replaces_it(first, tmp_path):
    out = tmp_path / "more.jsonl"
    out.write_bytes(before := first[0].read_bytes())
    assert synthesize(out, 40, FIRST).written == 40
    assert (after := out.read_bytes()).startswith(before) and len(after) > len(before)
    with pytest.raises(InputError, match="holds other problems"):
        synthesize(out, 40, FIRST.model_copy(update={"seed": 8}))
    assert out.read_bytes() == after and list(tmp_path.iterdir()) == [out]


def test_an_excluded_source_is_not_written_again(first, tmp_path):
    summary = synthesize(tmp_path / "rest.jsonl", 5, FIRST, exclude=[str(first[0])])
    assert summary.dropped["its graph is in an excluded source"] >= 30
    graphs = [{problem.graph for problem in load_problems([str(path)])} for path in (first[0], tmp_path / "rest.jsonl")]
    assert graphs[0].isdisjoint(graphs[1])


def test_a_level_that_runs_out_of_graphs_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(write, "PATIENCE", 8)
    warnings = []
    summary = synthesize(tmp_path / "all.jsonl", 199, SynthSettings(levels=(1,)), warn=warnings.append)
    assert 30 < summary.written < 199 and "no more problems" in warnings[0]
    assert summary.dropped["its graph is in KernelBench"] and summary.dropped["its graph was written before"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--level", "5"], "--level 5"),
        (["--dtype", "fp8"], "--dtype fp8"),
        (["--count", "0"], "count must be"),
        (["--varying", "25"], "--varying 25"),
    ],
)
def test_a_bad_option_is_named(options, message, tmp_path):
    done = kernelgrove("synth", "--out", str(tmp_path / "p.jsonl"), *options)
    assert done.returncode == 2 and message in done.stderr


def test_only_the_chosen_operators_and_families_are_used():
    settings = SynthSettings(operators=("Pointwise", "softmax", "ConvNd"))
    allowed = {name for name, one in OPERATORS.items() if one.family == "pointwise"} | {"Softmax", "Conv{n}d"}
    assert set(settings.operators) == allowed
    written = [found for number in range(40) if isinstance(found := attempt(settings, number), Written)]
    assert {problem.level for problem in written} >= {2, 3}
    assert {name for problem in written for name in problem.operators} <= allowed
    assert "do not make up" in attempt(SynthSettings(operators=("GELU",), levels=(4,)), 0)


def test_an_unknown_operator_is_refused_with_the_nearest_name(tmp_path):
    done = kernelgrove("synth", "--operator", "GELU,sofmax", "--out", tmp_path / "problems.jsonl")
    assert done.returncode == 2
    assert "--operator: no operator or family is called sofmax. Did you mean softmax?" in done.stderr
