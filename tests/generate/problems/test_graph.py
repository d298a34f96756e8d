"""When two problems are the same."""

import pytest
from kernelgrove.generate.problems import load_problems, with_graphs
from kernelgrove.generate.problems.meta import trace
from kernelgrove.schemas import InputError, Problem
from kernelgrove.schemas.graphs import kernelbench_graphs


def problem(body, members="pass", size=8, dtype="float32"):
    return f"""
import torch, torch.nn as nn, torch.nn.functional as F

class Model(nn.Module):
    def __init__(self, n):
        super().__init__()
        {members}

    def forward(self, a, b):
        {body}

get_init_inputs = lambda: [{size}]
get_inputs = lambda: [torch.randn({size}, {size}, dtype=torch.{dtype}) for _ in "ab"]
"""


def graph_of(code):
    return trace(code)["graph"]


def loop(steps):
    return problem(f"for _ in range({steps}): a = torch.tanh(a @ b)\n        return a")


SAME = {
    "product": [
        problem("return a @ b"),
        problem("return torch.matmul(a, b)", size=4096, dtype="bfloat16"),
        problem("return a.cuda() @ b.to('cuda:0')"),
        problem("return torch.mm(b, a.T.contiguous())"),
        problem("return torch.einsum('ij,jk->ik', a, b)"),
        problem("return torch.bmm(a[None], b[None])[0]"),
        problem("return self.f(a)", "self.f = nn.Linear(n, n)"),
        problem("return a @ self.w.T + self.c", "self.w, self.c = (nn.Parameter(torch.ones(n, n)) for _ in 'wc')"),
    ],
    "softmax": [problem("return a.softmax(0)"), problem("return self.f(a)", "self.f = nn.Softmax(1)")],
    "scaled activation": [
        problem("return F.relu(a + b) * 2"),
        problem("unused = a.exp(); return torch.clamp(b + a, min=0) / 3.5"),
        problem("a += b; return F.dropout(a.relu_()).mul_(torch.tensor(2.0))"),
    ],
    "swish": [problem("return F.silu(a)"), problem("return torch.sigmoid(a) * a")],
    "gate": [problem("return torch.sigmoid(a) * b")],
    "halves": [problem("return F.glu(a)"), problem("x, y = a.chunk(2, -1); return x * y.sigmoid()")],
    "rms norm": [
        problem("return F.rms_norm(a, a.shape[-1:])"),
        problem("return a / torch.sqrt(torch.mean(a**2, dim=1, keepdim=True) + 1e-5)"),
        problem("return a * ((a * a).sum(1, keepdim=True) / 8 + 1e-6).rsqrt()"),
    ],
    "attention": [
        problem("return F.scaled_dot_product_attention(a[None], b[None], b[None])"),
        problem("return (a @ b.T / 8**0.5).softmax(-1) @ b"),
    ],
    "residual": [problem("return a + a.sin().exp().cos().tanh().erf()")],
    "no residual": [problem("return b + a.sin().exp().cos().tanh().erf()")],
    "one order": [problem("return a.exp().sin()")],
    "another order": [problem("return a.sin().exp()")],
    "scale": [problem("return a * 3"), problem("return -a"), problem("return a * torch.ones(1, device='cuda')")],
    "multiply": [problem("return a * b")],
    "maximum": [problem("return a.max(1)[0]"), problem("return a.amax(0)")],
    "index of the maximum": [problem("return a.max(1)[1]"), problem("return a.argmax(0)")],
    "written through a view": [problem("out = torch.empty_like(a); out[:4] = a[:4].exp(); return out")],
    "another written through a view": [problem("out = torch.empty_like(a); out[:4] = a[:4].sin(); return out")],
    "needs values": [problem("return torch.masked_select(a, b > 0)")],
    "loop": [loop(6), loop(40)],
}


def test_spellings_share_a_graph_and_problems_do_not():
    graphs = {name: set(map(graph_of, codes)) for name, codes in SAME.items()}
    assert [name for name, found in graphs.items() if len(found) != 1] == []
    assert len(set().union(*graphs.values())) == len(SAME)


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    secret = tmp_path_factory.mktemp("elsewhere") / "secret.txt"
    secret.write_text("key")
    codes = {
        "exits": problem("import os; os._exit(0)"),
        "reads": problem(f"open({str(secret)!r}).read(); return a @ b"),
        "writes": problem(f"open({str(secret.with_name('new'))!r}, 'w'); return a @ b"),
        "patches": problem("torch.matmul = torch.add; print('{}'); return a"),
        "after": problem("return torch.matmul(a, b)"),
    }
    problems = [*(Problem.from_code(code, name) for name, code in codes.items()), *load_problems(["crfm"])]
    return {one.name: one.graph for one in with_graphs(problems)}


def test_tracing_is_confined_and_one_problem_cannot_spoil_another(traced):
    assert (traced["exits"], traced["reads"], traced["writes"]) == (None, None, None)
    assert traced["after"] == graph_of(SAME["product"][0])


def test_the_stored_kernelbench_graphs_are_those_of_todays_tracer(traced):
    shared = {name for name, graph in traced.items() if graph in kernelbench_graphs()}
    assert shared >= {"1_matmul_fp32", "2_conv2d", "4_softmax", "5_layer_norm"}
    assert graph_of(SAME["residual"][0]) not in kernelbench_graphs()


def test_nothing_is_traced_where_nothing_confines_it(monkeypatch):
    monkeypatch.setattr("kernelgrove.verify.process.fork_server.left_open", lambda _: "your files")
    with pytest.raises(InputError, match="--allow-unconfined"):
        with_graphs([Problem.from_code(SAME["product"][0])])
