"""Which kernels count as duplicates, and what becomes of their lineage."""

import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernelgrove.schemas.canonical import canonical
from synthetic_runs import RunBuilder, kernel, problem

BASE = kernel(1)
OWN_NAMES = ["SOURCE", "TILE", "apply", "count", "src", "index", "v3", "launch", "made_up", "library", "data", "tensor"]


def rename(code, names):
    for name in names:
        code = re.sub(rf"\b{name}\b", f"{name}_renamed", code)
    return code


def restyle(code):
    code = re.sub(r"// Stage.*", "/* another\n comment; */", code).replace(" = src[", "=src [ ")
    code = code.replace("def forward(self, data):", "def forward(self, data: torch.Tensor):  # go\n        'Docs.'")
    return code.replace("super()", "super(ModelNew, self)").replace('cpp_sources=""', "\n cpp_sources=('')")


@settings(max_examples=40, derandomize=True, deadline=None)
@given(seed=st.integers(), names=st.sets(st.sampled_from(OWN_NAMES)))
def test_comments_layout_and_names_do_not_count(seed, names):
    assert canonical(rename(restyle(kernel(seed)), names)).id == canonical(kernel(seed)).id


def test_a_bound_function_can_be_renamed_on_both_sides():
    code = (Path(__file__).parents[2] / "verdicts/cuda/relu_classic.py").read_text()
    (function,) = re.findall(r'functions=\["(\w+)"\]', code)
    assert canonical(rename(code, [function])).id == canonical(code).id


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("TILE = 256", "TILE = 128"),
        ("threadIdx.x", "threadIdx.y"),
        ("long index", "int index"),
        ("dst[index] = v12", "dst[index] = v11"),
        ("index >= count", "count >= index"),
        ("empty_like", "zeros_like"),
        ("(data, result)", "(result, data)"),
        ("no_implicit_headers=True", "with_cuda=True"),
    ],
)
def test_a_real_edit_counts(before, after):
    assert canonical(BASE.replace(before, after)).id != canonical(BASE).id


@pytest.mark.parametrize(
    ("template", "first", "second"),
    [
        ("y = a * {}(x);", "expf", "__expf"),
        ("y = N * {}(x);", "expf", "tanhf"),
        ("y = a && {}(x);", "isnan", "isinf"),
        ("return {}(x);", "expf", "tanhf"),
        ("y = (float)a * {};", "FLT_MAX", "FLT_MIN"),
        ("#define F {}\n;", "expf", "exp2f"),
        ("#define M N\n{}(x);", "foo", "bar"),
        ("#endif\n{}(x);", "foo", "bar"),
        ("#pragma omp {}\nfor (;;);", "simd", "parallel"),
        ("#pragma omp for {}(4)\nfor (;;);", "collapse", "ordered"),
        ("cast<const {}>(x);", "float4", "float2"),
        ('asm("ld.global.{} // x");', "nc", "cg"),
    ],
)
def test_names_from_elsewhere_count(template, first, second):
    assert len({canonical(f"SOURCE = {template.format(name)!r}").id for name in (first, second)}) == 2


def test_a_keyword_argument_is_not_the_cpp_variable_of_that_name():
    assert len({canonical(f"S = 'int {name} = 0;'\nsoftmax(x, dim=1)").id for name in ("dim", "axis")}) == 1


def test_each_cpp_function_has_its_own_names():
    code = "S = 'int f(int {0}); int f(int {1}) {{ return {1}; }} int g(int {2}) {{ return f({2}); }}'"
    assert canonical(code.format("a", "a", "a")).id == canonical(code.format("a", "b", "c")).id


def test_python_indentation_counts():
    assert canonical("if a:\n    b()\n    c()").id != canonical("if a:\n    b()\nc()").id


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.text(st.sampled_from("ab1 \n\t\\/*#;\"'(){}=.\0\ud800é"), max_size=40))
def test_any_text_has_a_form(text):
    canonical(text)
    assert canonical(f"S = {text + ';'!r}").id == canonical(f"other = ({text + ';'!r})  # note").id


@pytest.mark.parametrize(
    ("copy", "measured", "reason"),
    [
        (BASE, {"outcome": 3.0}, "exact_duplicate"),
        (rename(restyle(BASE), OWN_NAMES), {"outcome": 3.0}, "renamed_duplicate"),
        (kernel(1, tile=128), {"outcome": 2.01}, "near_duplicate"),
        (kernel(1, tile=128), {"outcome": 2.15, "noise": 0.5}, "near_duplicate"),
        (kernel(1, tile=128), {"outcome": 3.0, "noise": 0.5}, None),
        (kernel(1, tile=128), {"outcome": 2.2}, None),
        (kernel(1, tile=128), {"outcome": 2.01, "precision": "reduced"}, None),
        (kernel(2), {"outcome": 2.01}, None),
    ],
    ids=["exact", "renamed", "near", "noisy", "too noisy to tell", "faster tile", "other precision", "different"],
)
def test_the_fastest_is_kept_across_runs(export, run, tmp_path, copy, measured, reason):
    other = RunBuilder(tmp_path / "other", start=5000.0)
    run.add(run.search(), BASE, 2.0)
    other.add(other.search(), copy, **measured)
    exported = export(run, other)
    assert [row["kernel"] for row in exported["steps"]] == ([copy] if reason else [copy, BASE])
    assert exported.dropped("steps") == ({reason: 1} if reason else {})
    assert len(exported["trajectories"]) == len(exported["steps"])


def test_other_problems_and_hardware_hold_no_duplicates(export, run):
    for search in (run.search(), run.search(problem(size=8)), run.search(hardware="Another GPU")):
        run.add(search, BASE, 2.0)
    assert len(export(run)["steps"]) == 3


def test_a_filtered_kernel_does_not_push_out_its_duplicate(export, run):
    run.add(run.search(), BASE, 2.01, share=0.1)
    kept = run.add(run.search(), kernel(1, tile=128), 2.0)
    assert export(run, min_own_share=0.5).ids("steps") == {kept.id}


def test_a_child_of_a_duplicate_moves_to_the_keeper(export, run):
    keeper = run.add(run.search(), BASE, 1.01)
    child = run.add(run.add(run.search(), kernel(1, tile=128), 1.0), kernel(2), 2.0)
    exported = export(run)
    assert exported.parents() == {keeper.id: None, child.id: keeper.id}
    assert (exported["steps"][0]["parent_kernel"], exported["steps"][0]["gain"]) == (kernel(1, tile=128), 2.0)
    assert [[step["id"] for step in row["steps"]] for row in exported["trajectories"]] == [[keeper.id, child.id]]


def test_a_duplicate_of_its_own_parent_takes_its_place(export, run):
    root = run.add(run.search(), BASE, 1.0)
    middle = run.add(root, kernel(2), 2.0, idea="The one that paid.")
    echo = run.add(middle, kernel(2, tile=128), 2.01, idea="The one that changed nothing.")
    exported = export(run)
    assert exported.parents() == {root.id: None, echo.id: root.id}
    assert (exported["steps"][0]["idea"], exported["steps"][0]["parent_kernel"]) == ("The one that paid.", BASE)


def test_opposite_orders_make_no_circle(export, run):
    run.add(run.add(run.search(), kernel(1), 1.0), kernel(2), 2.1)
    run.add(run.add(run.search(), kernel(2), 2.0), kernel(1), 1.1)
    steps = export(run)["steps"]
    assert [(row["speedup"], row["parent_id"]) for row in steps] == [(2.1, steps[1]["id"]), (1.1, None)]
    assert steps[1]["category"] == "translation"


NODES = st.tuples(st.integers(0, 20), st.integers(0, 3), st.sampled_from([128, 256]), st.sampled_from([1, 1.01, 2, 3]))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(nodes=st.lists(NODES, min_size=1, max_size=12), least=st.sampled_from([0, 1.5]), cap=st.sampled_from([None, 2]))
def test_lineage_survives_any_tree(export, nodes, least, cap):
    with tempfile.TemporaryDirectory() as folder:
        run = RunBuilder(Path(folder))
        places = [run.search(), run.search()]
        for under, seed, tile, speedup in nodes:
            places.append(run.add(places[under % len(places)], kernel(seed, tile), speedup))
        exported = export(run, min_speedup=least, max_per_problem=cap)
    steps, parents = exported["steps"], exported.parents()
    for start in parents:
        path = [start]
        while parents[path[-1]]:  # a KeyError if it dangles
            assert parents[path[-1]] not in path
            path.append(parents[path[-1]])
    assert len({row["kernel"] for row in steps}) == len(steps) == len(nodes) - sum(exported.dropped("steps").values())
    fastest = max(speedup for *_, speedup in nodes)
    assert [row["speedup"] for row in steps[:1]] == ([fastest] if fastest >= least else [])
    paths = [[step["speedup"] for step in row["steps"]] for row in exported["trajectories"]]
    assert all(speedup < path[-1] for path in paths for speedup in path[:-1])
    on_the_way = {step["id"] for row in exported["trajectories"] for step in row["steps"][:-1]}
    assert exported.ids("trajectories") <= set(parents) - on_the_way
    assert max((path[-1] for path in paths), default=None) == (steps[0]["speedup"] if steps else None)
    assert all(row["steps"][0]["category"] == "translation" for row in exported["trajectories"])
