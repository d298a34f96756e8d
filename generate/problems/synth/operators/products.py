"""Matrix products. Each is scaled, so that its result is of size one whatever the length of its sums."""

from dataclasses import replace

from ..draft import Draft, Value
from .registry import FLAT, Group

product = Group("product", "product", on=FLAT, reshapes=True, avoids="affine", gives="affine")


def project(draft: Draft, x: Value, width: str, name: str = "linear", bias: bool = True, around: str = "{}") -> Value:
    """A linear layer, with its call put into `around`."""
    call = f"{draft.linear(name, x, width, bias)}({x})"
    return draft.step(x, around.format(call), x.with_width(width), passes=0.4 if around == "{}" else 1.4)


def _rows(draft: Draft, x: Value) -> int:
    return draft.count(*x.shape[:-1])


def _weight(draft: Draft, name: str, *shape: str, fan_in: str) -> str:
    return draft.parameter(name, shape, f"torch.randn({{shape}}) / math.sqrt({fan_in})")


@product("Linear", "a linear layer", weight=14)
def linear(draft: Draft, x: Value) -> Value:
    return project(draft, x, draft.new_width(x), bias=draft.chance(0.8))


@product("SquareLinear", "", weight=2, reshapes=False)
def square_linear(draft: Draft, x: Value) -> Value:
    draft.tell("Linear", "a linear layer")
    return project(draft, x, x.width)


@product("Matmul", "a scaled product with a second matrix", weight=2)
def matmul(draft: Draft, x: Value) -> Value:
    width = draft.new_width(x)
    transposed = draft.chance(0.4)
    other = draft.input("matrix", (width, x.width) if transposed else (x.width, width))
    draft.matmul(_rows(draft, x), x.width, width)
    return draft.step(x, f"{x} @ {other}{'.T' * transposed} / math.sqrt({x}.size(-1))", x.with_width(width))


@product("BatchedMatmul", "a scaled product with a matrix for each sample", on="tokens", weight=2)
def batched_matmul(draft: Draft, x: Value) -> Value:
    width = draft.new_width(x)
    other = draft.input("matrices", (x.shape[0], x.width, width))
    draft.matmul(_rows(draft, x), x.width, width)
    draft.cost.largest = max(draft.cost.largest, draft.count(x.width, width))
    return draft.step(x, f"torch.bmm({x}, {other}) / math.sqrt({x}.size(-1))", x.with_width(width))


@product("LoRALinear", "a linear layer with a low-rank adapter")
def lora(draft: Draft, x: Value) -> Value:
    width, rank = draft.new_width(x), draft.size("rank", "small")
    base, down = draft.linear("linear", x, width), draft.linear("lora_down", x, rank, bias=False)
    up = draft.linear("lora_up", replace(x, shape=x.with_width(rank)), width, bias=False)
    scaling = draft.constant("lora_scaling", 1.5, 2.0)
    return draft.step(x, f"{base}({x}) + {scaling} * {up}({down}({x}))", x.with_width(width), passes=2.5)


@product("BlockDiagonalLinear", "a block-diagonal linear layer", reshapes=False)
def block_diagonal(draft: Draft, x: Value) -> Value:
    draft.require(draft.divides(8, x.width))
    blocks = draft.named("num_blocks", draft.pick(4, 8), 2)
    full, toy = draft.values(f"{x.width} // {blocks}")
    size = draft.named("block_width", full, toy)
    weight = _weight(draft, "block_weight", blocks, size, size, fan_in=size)
    draft.matmul(_rows(draft, x), x.width, size)
    draft.line(f"blocks = {x}.unflatten(-1, (self.{blocks}, -1))")
    return draft.step(x, f'torch.einsum("...gi,gio->...go", blocks, {weight}).flatten(-2)', passes=2.5)


@product("CosineLinear", "a cosine classifier")
def cosine_linear(draft: Draft, x: Value) -> Value:
    width = draft.new_width(x)
    prototypes = draft.parameter("prototypes", (width, x.width))
    draft.matmul(_rows(draft, x), x.width, width)
    scale = draft.named("logit_scale", float(round(draft.count(x.width) ** 0.5)), 5.0)
    expression = f"self.{scale} * F.linear(F.normalize({x}, dim=-1), F.normalize({prototypes}, dim=-1))"
    return draft.step(x, expression, x.with_width(width), passes=3)


@product("Int8Linear", "a linear layer with int8 weights and a scale for each output", family="quantisation")
def int8_linear(draft: Draft, x: Value) -> Value:
    width = draft.new_width(x)
    codes = draft.input("weight_codes", (width, x.width), "torch.randint(-127, 128, {tuple}, dtype=torch.int8)", "int8")
    scales = draft.parameter(
        "weight_scale", (width, "1"), f"(torch.rand({{shape}}) + 0.5) / (73 * math.sqrt({x.width}))"
    )
    draft.matmul(_rows(draft, x), x.width, width)
    return draft.step(x, f"F.linear({x}, {codes}.to({x}.dtype) * {scales})", x.with_width(width), passes=0.5)


@product("TokenMixing", "a linear layer across the sequence", on="tokens", reshapes=False)
def token_mixing(draft: Draft, x: Value) -> Value:
    across = replace(x, shape=(x.shape[0], x.width, x.shape[1]))
    layer = draft.linear("token_mix", across, x.shape[1], bias=False)
    return draft.step(x, f"{layer}({x}.transpose(1, 2)).transpose(1, 2)", passes=3)


@product("GraphConv", "a mean over each node's neighbours in a graph", on="tokens", reshapes=False, gives="affine wild")
def graph_convolution(draft: Draft, x: Value) -> Value:
    nodes = x.shape[1]
    draw = f"(torch.rand({{shape}}) < 8 / {nodes}).to(torch.<name>)"
    adjacency = draft.input("adjacency", (x.shape[0], nodes, nodes), draw, "zeros and ones")
    draft.line(f"degree = {adjacency}.sum(dim=-1, keepdim=True).clamp(min=1.0)", (x.shape[0], nodes, nodes), 0.6)
    draft.matmul(draft.count(nodes), nodes, x.width)
    return draft.step(x, f"torch.bmm({adjacency}, {x}) / degree", passes=1.8)


@product("CrossLayer", "a feature-crossing layer", reshapes=False, gives="")
def cross_layer(draft: Draft, x: Value) -> Value:
    return draft.step(x, f"{x} * {draft.linear('cross', x, x.width)}({x}) + {x}", passes=3.4)


@product("Highway", "a highway layer", reshapes=False, gives="")
def highway(draft: Draft, x: Value) -> Value:
    draft.line(f"carry = torch.sigmoid({draft.linear('carry_gate', x, x.width)}({x}))", x.shape, 1.4)
    return draft.step(
        x, f"carry * {x} + (1.0 - carry) * F.relu({draft.linear('transform', x, x.width)}({x}))", passes=7
    )


@product("FourierFeatures", "random Fourier features", gives="squashed", weight=0.5)
def fourier_features(draft: Draft, x: Value) -> Value:
    count = draft.size("num_frequencies", "hidden")
    draft.line(f"angles = {x} @ {_weight(draft, 'frequencies', x.width, count, fan_in=x.width)}")
    draft.matmul(_rows(draft, x), x.width, count)
    return draft.step(x, "torch.cat([angles.sin(), angles.cos()], dim=-1)", x.with_width(f"2 * {count}"), passes=2.5)


@product("GRUCell", "a step of a GRU", on="rows", gives="squashed", weight=0.7, avoids="affine pooled")
def gru_cell(draft: Draft, x: Value) -> Value:
    width = draft.size("state_size", "hidden")
    state = draft.input("state", x.with_width(width))
    draft.matmul(3, f"{x.width} + {width}", width)
    cell = draft.layer("cell", f"nn.GRUCell({x.width}, {width})")
    return draft.step(x, f"{cell}({x}, {state})", x.with_width(width), passes=6)


@product("LSTMCell", "a step of an LSTM", on="rows", role="ending", weight=0.5, avoids="affine pooled")
def lstm_cell(draft: Draft, x: Value) -> Value:
    width = draft.size("state_size", "hidden")
    state, memory = draft.input("state", x.with_width(width)), draft.input("memory", x.with_width(width))
    draft.matmul(4, f"{x.width} + {width}", width)
    cell = draft.layer("cell", f"nn.LSTMCell({x.width}, {width})")
    draft.line(f"{x.home}, {memory} = {cell}({x}, ({state}, {memory}))", x.with_width(width), 12)
    draft.also_return(memory, x.with_width(width))
    return replace(x, name=x.home, shape=x.with_width(width))


pairs = Group("product", "ending", reshapes=True, avoids="affine")


@pairs("Gram", "the Gram matrix of the channels", on="signal image")
def gram(draft: Draft, x: Value) -> Value:
    draft.line(f"flat = {x}.flatten(2)" if x.rank > 1 else f"flat = {x}")
    draft.cost.flops["matmul"] += 2 * draft.count(*x.shape, x.width)
    shape = (x.shape[0], x.width, x.width)
    return draft.averaged(draft.step(x, "flat @ flat.transpose(1, 2) / flat.size(-1)", shape), *x.space)


@pairs("CosineSimilarity", "the cosine similarity of every pair of positions", on="tokens")
def self_similarity(draft: Draft, x: Value) -> Value:
    draft.line(f"unit = F.normalize({x}, dim=-1)", x.shape, 1.8)
    draft.matmul(draft.count(x.shape[1]), x.width, x.shape[1])
    return draft.averaged(draft.step(x, "unit @ unit.transpose(1, 2)", (*x.shape[:2], x.shape[1])), x.width)


@pairs("Distances", "the distance to each of a set of centroids", on=FLAT, float32_only=True)
def distances(draft: Draft, x: Value) -> Value:
    count = draft.size("num_centroids", "hidden")
    centroids = draft.parameter("centroids", (count, x.width))
    draft.matmul(_rows(draft, x), x.width, count)
    return draft.averaged(draft.step(x, f"torch.cdist({x}, {centroids})", x.with_width(count), passes=4), x.width)


@pairs("MaxSim", "a late-interaction score against a document", on="tokens", weight=0.6)
def late_interaction(draft: Draft, x: Value) -> Value:
    length = draft.size("doc_len", "sequence")
    document = draft.input("document", (x.shape[0], length, x.width))
    draft.matmul(draft.count(x.shape[1]), x.width, length)
    draft.line(f"similarity = {x} @ {document}.transpose(1, 2) / math.sqrt({x}.size(-1))", (*x.shape[:2], length), 1.5)
    return draft.step(x, "similarity.amax(dim=-1)", x.shape[:2])


@pairs("RowDot", "a dot product with a second input", on=FLAT, family="reduction", avoids="")
def row_dot(draft: Draft, x: Value) -> Value:
    return draft.step(x, f"({x} * {draft.input('probe', x.shape)}).sum(dim=-1)", x.shape[:-1], passes=4)
