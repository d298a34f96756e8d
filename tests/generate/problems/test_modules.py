"""Modules in KernelBook's style load as ordinary problems, and grow to a size worth timing."""

import json

import pytest
import torch
from kernelgrove.generate.problems import grow_toys, load_problems, with_graphs
from kernelgrove.generate.problems.meta import measure
from kernelgrove.generate.problems.resizing import grow

ROW = """# Copyright of its author
import torch
import a_package_that_nobody_has as unused
from _paritybench_helpers import _mock_config
from torch import nn

class {helper}(nn.Module):
    def forward(self, x):
        return x + 1

class {name}(nn.Module):
    def __init__(self, {parameters}):
        super({name}, self).__init__()
        self.first, self.layer = {helper}(), {layer}

    def forward(self, x):
        return self.layer(self.first(x))

def get_inputs():
    return [torch.rand([4, 4, 4, 4])]

def get_init_inputs():
    return {settings}
"""


def module(name="Net", helper="Shift", parameters="width, out", layer="nn.Linear(width, out)", settings=None):
    settings = settings or "[[], {'width': 4, 'out': 3}]"
    return ROW.format(name=name, helper=helper, parameters=parameters, layer=layer, settings=settings)


def table(tmp_path, *rows):
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return [str(tmp_path / "rows.jsonl")]


def run(code):
    problem = {}
    exec(code, problem)
    return problem["Model"](*problem["get_init_inputs"]())(*problem["get_inputs"]())


@pytest.mark.parametrize(
    ("code", "entry_point"),
    [
        (module(), "Net"),
        (module(), None),
        (module(name="Model"), None),
        (module(helper="Model"), "Net"),
        (module(settings="[[4], {'out': 3}]"), "Net"),
        (module(settings="([], {'out': 3, 'width': 4})"), "Net"),
        (module(name="Model", parameters="width, bias=True, out=9"), "Model"),
        (module(parameters="width, **options", layer="nn.Linear(width, options['out'])"), "Net"),
        (module(settings="[4, 3]"), "Net"),
        (module(parameters="c", layer="nn.Linear(4, c.out)", settings="[[], {'c': _mock_config(out=3)}]"), "Net"),
    ],
)
def test_the_constructor_gets_its_arguments(code, entry_point, tmp_path):
    (problem,) = load_problems(table(tmp_path, {"python_code": code, "entry_point": entry_point}))
    assert run(problem.code).shape == (4, 4, 4, 3)
    assert problem.code.startswith("# Copyright of its author")


def test_a_model_that_really_takes_a_list_and_a_dict_is_left_alone(tmp_path):
    code = module(name="Model", parameters="sizes, options", settings="[[4, 3], {'bias': False}]")
    assert load_problems(table(tmp_path, {"code": code}))[0].code == code


def test_rows_get_names_origins_and_licences(tmp_path):
    plain = "import torch\nModel = lambda: torch.nn.Softmax({})\nget_inputs = get_init_inputs = list\n"
    book = {"python_code": module(), "entry_point": "Net", "repo_name": "someone/nets", "licenses": ["MIT", "BSD"]}
    first, second, third = load_problems(table(tmp_path, book, {"code": plain.format(0)}, {"code": plain.format(1)}))
    assert (first.name, first.origin, first.license) == ("Net", "someone/nets", "MIT, BSD")
    assert second.name.startswith("Softmax_") and second.name != third.name


def test_a_graph_in_a_row_is_not_believed_after_an_edit(tmp_path):
    (problem,) = load_problems([], levels=[1], ids=[1])
    row = {"id": problem.id, "graph": "g1-" + "0" * 16, "code": problem.code}
    kept, edited = load_problems(table(tmp_path, row, row | {"code": problem.code + "x = 1"}))
    assert (kept.graph, edited.graph) == (row["graph"], None)


def test_a_tables_toy_modules_grow_for_the_device_and_other_problems_stay(tmp_path):
    (starter,) = load_problems([], levels=[1], ids=[1])
    source = table(tmp_path, {"python_code": module()}, {"code": starter.code})
    (toy, _), (grown, same) = load_problems(source), grow_toys(load_problems(source), "cpu", None, print)
    assert (grown.name, grown.variant_of, same.id) == ("Net_grown", toy.id, starter.id)
    assert 2**22 <= measure(grown.code).peak <= 2**23 and "width 4 -> " in grown.variant_note
    assert toy.has_toy_sizes and not grown.has_toy_sizes


def test_growing_keeps_what_is_no_size_and_what_the_model_ties(tmp_path):
    layers = "nn.Sequential(*(nn.Conv2d(channels, channels, kernel_size, padding=2) for _ in range(num_layers)))"
    settings = "[[], {'channels': 4, 'kernel_size': 4, 'num_layers': 2, 'token': 4}]"
    free = module(parameters="channels, kernel_size, num_layers, token", layer=layers, settings=settings)
    tied = module(parameters="", layer="nn.ConvTranspose2d(4, 8, 1)", settings="[[], {}]")
    free, tied = (
        grow(one.code, 2**22, 2**23) for one in load_problems(table(tmp_path, {"code": free}, {"code": tied}))
    )
    assert [change for change in free["changes"] if "get_inputs" not in change] == ["channels 4 -> 64"]
    with torch.no_grad():
        assert run(free["code"]).shape[1] == 64 and run(tied["code"]).shape[1] == 8
    assert min(free["bytes"], tied["bytes"]) >= 2**22


def test_a_file_may_read_modules_and_data_beside_it(tmp_path):
    (tmp_path / "layers.py").write_text("from torch.nn import Softmax as Model\n")
    (tmp_path / "axis.txt").write_text("1")
    (tmp_path / "mine.py").write_text(
        "import torch\nfrom layers import Model\n"
        "get_inputs, get_init_inputs = lambda: [torch.rand(2, 2)], lambda: [int(open('axis.txt').read())]\n"
    )
    assert with_graphs(load_problems([str(tmp_path / "mine.py")]))[0].graph
